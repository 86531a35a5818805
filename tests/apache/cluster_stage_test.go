package apache

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestApacheStageSaysWhichRightItsAccountLacks(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	a.mounted(t, "staged*").Sh(`mkdir $MNT/staged $MNT/staged.out; printf '%s\n' a b >> $MNT/staged/0/log`)
	s := a.account(t, "stager", "staged", kadm.OpRead)
	grant := func(acl *kadm.ACLBuilder) {
		_, err := a.Admin(t).CreateACLs(t.Context(), acl.Allow("User:stager").AllowHosts().ResourcePatternType(kadm.ACLPatternPrefixed))
		Check(t, err)
	}
	grant(kadm.NewACLs().Topics("staged.out").Operations(kadm.OpWrite))
	Await(t, "the topic", func() bool { return strings.Contains(s.Sh(`ls $MNT`), "staged.out") })
	const consume = `topicfs consume --cursor stager $MNT/staged --to $MNT/staged.out/log -- tr a-z A-Z`
	s.WantFailure(consume, 1, `Write on the transactional id "topicfs/stager/staged/0"`)
	grant(kadm.NewACLs().TransactionalIDs("topicfs/stager/").Operations(kadm.OpWrite))
	Await(t, "the stage", func() bool { return s.Command(consume).Run() == nil })
	s.WantOutput(`kcat -b $BROKERS -C -e -q -t staged.out`, "A\nB\n")
}

func TestApacheStageOnTwoHostsSetsEachBadRecordAsideOnce(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	one, two := a.mounted(t, "queue*"), a.mounted(t, "queue*")
	one.Sh(`cd $MNT; mkdir queue queue/1 queue.out queue.dead`)
	for _, s := range []*Site{one, two} {
		s.Follow(`topicfs consume --follow --cursor queue $MNT/queue --to $MNT/queue.out/log --dead-letter $MNT/queue.dead 2> said \
			-- awk '/7$/ { exit 3 } { print; print >> "seen" }'`)
	}
	admin := a.Admin(t)
	Await(t, "a partition for each", func() bool {
		groups, _ := admin.DescribeGroups(t.Context(), "queue")
		return len(groups.AssignedPartitions()["queue"]) == 2 && len(groups["queue"].Members) == 2 && groups["queue"].State == "Stable"
	})
	one.Sh(`seq 10 29 >> $MNT/queue/0/log; seq 30 49 >> $MNT/queue/1/log`)
	Await(t, "the cursors", func() bool { return one.Sh(`cat $MNT/queue/[01]/cursors/queue || true`) == "20\n20\n" })
	Await(t, "the markers", func() bool { return two.Sh(`cat $MNT/queue.{out,dead}/0/log | wc -l`) == "40\n" })
	one.WantOutput(`test -s seen; sort $MNT/queue.out/0/log`, one.Sh(`seq 10 49 | grep -v '7$'`))
	two.WantOutput(`test -s seen; sort $MNT/queue.dead/0/log`, "17\n27\n37\n47\n")
}

func TestApachePipelineLedgerHasEachLineOnce(t *testing.T) {
	const session = 3 * time.Second
	a := startApache(t, "--brokers", "3", "broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=500", "group.min.session.timeout.ms=1000")
	admin := a.Admin(t)
	p := &Pipeline{Topics: [4]string{"in", "a", "b", "out"}, Processes: 1}
	_, err := admin.CreateTopics(t.Context(), PipelinePartitions, -1, nil, p.Topics[:]...)
	Check(t, err)
	p.Remount = func(s *Site) {
		s.Mount("--brokers", a.Brokers, "-F", s.Properties(fmt.Sprint("session.timeout.ms=", session.Milliseconds())))
	}
	for range 2 {
		s := a.site(t, "in")
		s.WithoutRaceDetector()
		p.Remount(s)
		p.Sites = append(p.Sites, s)
	}
	// The groups give a frozen host's partitions away, and it wakes as a zombie.
	freeze := func() {
		worker := p.Sites[1].Worker
		Check(t, syscall.Kill(worker, syscall.SIGSTOP))
		time.Sleep(session * 3 / 2)
		Check(t, syscall.Kill(worker, syscall.SIGCONT))
	}
	killCoordinator := func() {
		coordinator := admin.FindTxnCoordinators(t.Context(), "any")["any"] // One broker coordinates all of them here.
		Check(t, coordinator.Err)
		Check(t, a.run("kill", fmt.Sprint(coordinator.NodeID)))
	}
	p.Faults = map[int]func(){4: freeze, 12: killCoordinator}
	Check(t, p.Run(testenv.Scaled(15, 30)))
}
