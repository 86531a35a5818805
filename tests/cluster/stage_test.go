package cluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

func TestClusterStageGoesOnFromHostToHost(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(1, "out", "dead"))
	one, two := k.mounted(), k.mounted()
	const flags = ` --cursor stage --to $MNT/out/log --dead-letter $MNT/dead -- awk '/bad/ { exit 3 } { print toupper($0) }' 2> said`
	one.WantOutput(`printf '%s\n' a bad b >> $P/log; topicfs consume $MNT/t`+flags+`; cat $MNT/out/0/log`, "A\nB\n")
	two.WantOutput(`echo c >> $P/log; topicfs consume $P`+flags+`; cat $MNT/out/0/log $MNT/dead/0/log $P/cursors/stage`, "A\nB\nC\nbad\n4\n")
	one.WantOutput(kcatReads+`-t out`, "A\nB\nC\n")
}

// Neither host joins a group, so only the transaction keeps them from both storing the output.
func TestClusterStageDropsARunThatAnotherHostHasMade(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(1, "out"))
	k.produce("a\nb\n")
	slow, fast := k.mounted(), k.mounted()
	const consume = `topicfs consume --cursor stage $P --to $MNT/out/log `
	run := slow.Command(consume + `-- sh -c 'sed s/^/slow-/; touch running; until test -e open; do sleep 0.01; done' 2> said`)
	Check(t, run.Start())
	Await(t, "the run", func() bool { return slow.Sh(`ls running || true`) != "" })
	fast.Sh(consume + `--max 1 -- sed s/^/fast-/`)
	slow.Sh(`touch open`)
	Check(t, run.Wait())
	fast.WantOutput(`cat $MNT/out/0/log`, "fast-a\nslow-b\n")
}

func TestClusterStageDoesNotRewindACursorThatWasMadeMeanwhile(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(1, "out"))
	k.produce("a\n")
	late := k.mounted()
	for cursor, flags := range map[string]string{"plain": "", "from": "--from start"} {
		// The late host has found no cursor, and is held up on its way to making one.
		held := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit, kmsg.InitProducerID}, Count: -1, Err: kerr.CoordinatorLoadInProgress,
			When: func(r kmsg.Request) bool {
				commit, isCommit := r.(*kmsg.OffsetCommitRequest)
				return !isCommit || commit.Topics[0].Partitions[0].Offset == 0
			}})
		run := late.Command(`topicfs consume --cursor $1 $2 $P --to $MNT/out/log -- cat`, cursor, flags)
		Check(t, run.Start())
		Await(t, "the request", func() bool { return held.Hits() > 0 })
		Check(t, kadm.NewClient(k.client()).CommitAllOffsets(t.Context(), cursor, kadm.Offsets{"t": {0: {Topic: "t", At: 1}}}))
		held.Remove()
		Check(t, run.Wait())
		late.WantOutput(`cat $MNT/out/0/log`, "")
	}
}
