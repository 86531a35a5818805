package apache

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "topicfs/tests/harness"
)

func TestApacheLosesAndRepeatsNoLineThroughLeaderChangesAndKills(t *testing.T) {
	t.Parallel()
	a := startApache(t, "--brokers", "3", "broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=500")
	s, other := a.mounted(t, "t*"), a.mounted(t, "t")
	s.WantOutput(`cd $MNT; for i in $(seq 12); do
			mkdir -p t$i/0 && echo x >> t$i/0/log && echo retention.ms=$i${i}00000 > t$i/config && grep -qx retention.ms=$i${i}00000 t$i/config || exit
			mkdir t$i/1 && echo y >> t$i/1/log || exit
		done; touch t1/0/cursors/first; cat t1/0/cursors/first; mkdir t`, "0\n")

	followed := other.Follow(`cat $P/log.follow`)
	writer := s.Command(`exec >> $MNT/t/0/log; for ((n = 0; ; n++)); do echo $n; test ! -e stop || break; done; echo $n > last`)
	var complaints strings.Builder
	writer.Stderr = &complaints
	Check(t, writer.Start())
	end := func() int {
		n, err := strconv.Atoi(strings.TrimSpace(other.Sh(`cat $P/end`)))
		Check(t, err)
		return n
	}
	admin := a.Admin(t)
	for _, ending := range []string{"stop", "kill"} {
		var leader int32
		Await(t, "three replicas in step", func() bool {
			topics, err := admin.ListTopics(t.Context(), "t")
			leader = topics["t"].Partitions[0].Leader
			return err == nil && len(topics["t"].Partitions[0].ISR) == 3 && end() > 0
		})
		Check(t, a.run(ending, fmt.Sprint(leader)))
		goal := end() + 50
		Await(t, "the writer", func() bool { return end() > goal })
		if ending == "stop" {
			Check(t, a.run("start"))
		}
	}
	s.Sh(`touch stop`)
	if err := writer.Wait(); err != nil {
		t.Fatalf("the writer: %v\n%s", err, &complaints)
	}
	ledger := s.Sh(`seq 0 $(cat last)`)
	followed(ledger)
	s.WantOutput(`cat $MNT/t/0/log`, ledger)
	other.WantOutput(JavaReads+`--max-messages $(cat $P/end) 2> /dev/null`, ledger)
	other.WantOutput(`grep -c 'rebuilt\|stale' $MNT/.errors || true`, "0\n")
}

func TestApacheToolsAndAMountReadEachOther(t *testing.T) {
	t.Parallel()
	s := sharedApache(t).mounted(t, "codecs")
	s.Sh(`mkdir $MNT/$T; for codec in uncompressed gzip snappy lz4 zstd; do
			echo compression.type=$codec > $MNT/$T/config; seq -f "$codec	%0100g" 100 | tee -a want >> $P/log.kv
		done
		echo compression.type=producer > $MNT/$T/config
		seq -f "java	%g" 100 | tee -a want | kafka tool console-producer --bootstrap-server $BROKERS --topic $T --compression-codec snappy --reader-property parse.key=true
		cmp want $P/log.kv`)
	s.WantOutput(JavaReads+`--max-messages 600 --formatter-property print.key=true 2> /dev/null`, ReadFile(t, s.Dir+"/want"))
}

func TestApacheTransactionsShowAsToItsOwnConsumer(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	s := a.mounted(t, "transactions")
	s.Sh(`mkdir $MNT/$T`)
	client := transact(t, a, "transactions", "aborted", "committed", "open")
	s.WantOutput(`echo later >> $P/log; cat $P/log`, "committed\n")
	Check(t, client.EndTransaction(t.Context(), kgo.TryAbort))
	s.Follow(`cat $P/log.follow`)("committed\nlater\n")
	s.WantOutput(JavaReads+`--max-messages 2 --isolation-level read_committed 2> /dev/null`, "committed\nlater\n")
}

// transact writes each word, as key and value, in a transaction that ends as the word says.
func transact(t *testing.T, a *apache, topic string, words ...string) *kgo.Client {
	t.Helper()
	client := a.Client(t, kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic))
	for _, word := range words {
		Check(t, client.BeginTransaction())
		Check(t, client.ProduceSync(t.Context(), kgo.KeyStringRecord(word, word)).FirstErr())
		if word != "open" {
			Check(t, client.EndTransaction(t.Context(), word == "committed"))
		}
	}
	return client
}

func TestApacheQuotasMakeReadsAndWritesWaitButNeverCutThem(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	s := a.mounted(t, "quotas", "client.id=throttled", "default.api.timeout.ms=500", "delivery.timeout.ms=1500")
	s.Sh(`mkdir $MNT/$T; seq -f %099g 4000 > want; kcat -b $BROKERS -P -t $T -X batch.size=20000 < want`)
	admin := a.Admin(t)
	_, err := admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("throttled")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 100_000}, {Key: "producer_byte_rate", Value: 10_000}},
	}})
	Check(t, err)
	Await(t, "the quota", func() bool {
		quotas, err := admin.DescribeClientQuotas(t.Context(), false, nil)
		return err == nil && len(quotas) > 0
	})
	s.Sh(`cmp want $P/log; head -n 400 want >> $P/log; echo last >> $P/log`)
	s.WantOutput(`cat $P/end $P/@-1`, "4401\nlast\n")
	s.WantReported("a quota")
}

func TestApacheTakesOneFileOfPropertiesForJavaAndTheMount(t *testing.T) {
	t.Parallel()
	s := sharedApache(t).account(t, "java", "secured", kadm.OpAll)
	s.Sh(`mkdir $MNT/$T; echo ours >> $P/log
		echo theirs | kafka tool console-producer --bootstrap-server $SECURE --topic $T --command-config client.properties`)
	s.WantOutput(`cat $P/log`, "ours\ntheirs\n")
	WantNoSecret(t, "the data", s.Sh(`find $DATA -type f -exec cat {} +`))
}

func TestApacheAccountThatMayOnlyWriteAppends(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	owner := a.mounted(t, "dropbox")
	owner.Sh(`mkdir $MNT/$T; echo max.message.bytes=20000 > $MNT/$T/config; echo first >> $P/log`)
	s := a.account(t, "writer", "dropbox", kadm.OpWrite)
	s.Sh(`echo line >> $P/log; printf 'k\tpair\n' >> $P/log.kv; printf 'k\trouted\n' >> $MNT/$T/log.kv; seq -f %099g 3000 > many; cat many >> $P/log; sync $P/log`)
	s.WantFailure(`printf '%030000d\n' 0 >> $P/log`, 1, "too long")
	s.WantReported("may not read the settings")
	for _, name := range []string{"$P/log", "$P/@0", "$P/log.follow", "$MNT/$T/log", "$MNT/$T/config"} {
		s.WantFailure(`cat `+name, 1, "Permission denied")
	}
	writer := s.Command(`exec >> $P/log; echo before; read; echo after`)
	proceed, err := writer.StdinPipe()
	Check(t, err)
	Check(t, writer.Start())
	Await(t, "the first line", func() bool { return owner.Sh(`cat $P/@-1`) == "before\n" })
	s.Reload()
	_, err = fmt.Fprintln(proceed)
	Check(t, err)
	Check(t, writer.Wait())
	owner.WantOutput(`cat $P/log`, "first\nline\npair\nrouted\n"+ReadFile(t, s.Dir+"/many")+"before\nafter\n")
}

func TestApacheCompactionLeavesNoDeletedKeyInAReplicaThatCannotSeeTheSettings(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	owner := a.mounted(t, "table")
	owner.Sh(`mkdir $MNT/$T; printf '%s\n' cleanup.policy=compact delete.retention.ms=0 segment.ms=1 > $MNT/$T/config; printf 'gone\t1\n' >> $P/log.kv`)
	s := a.account(t, "reader", "table", kadm.OpRead)
	s.WantOutput(`cat $MNT/$T/keys/gone; topicfs consume --cursor reader $P 2> /dev/null`, "11\n")
	s.WantReported("may not read the settings")
	s.Unmount()
	owner.Sh(`printf 'gone\t\\N\n' >> $P/log.kv`)
	Await(t, "the tombstone's removal", func() bool {
		return !strings.Contains(owner.Sh(`printf 'kept\t2\n' >> $P/log.kv; `+kcatReadsBesideCleaner+`-f '%k\n'`), "gone")
	})
	s.Mount("--brokers", a.Secure, "-F", s.Dir+"/client.properties")
	s.WantOutput(`cat $MNT/$T/latest.kv`, "kept\t2\n")
}

func TestApacheMayAllowLargerBatchesThanWeDo(t *testing.T) {
	t.Parallel()
	s := sharedApache(t).mounted(t, "large")
	s.Sh(`mkdir $MNT/$T; echo max.message.bytes=100000000 > $MNT/$T/config; printf '%03000000d\n' 0 > want; cat want >> $P/log; cmp want $P/log`)
}

func TestApacheSpreadsATopicOverTheHostsThatConsumeIt(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	one, two := a.mounted(t, "spread", "session.timeout.ms=4000"), a.mounted(t, "spread", "session.timeout.ms=4000")
	one.Sh(`mkdir $MNT/$T $MNT/$T/{1,2,3}; for p in 0 1 2 3; do echo old >> $MNT/$T/$p/log; done`)
	const consume = `topicfs consume --follow --cursor spread --from end $MNT/$T -- sh -c 'cat >> seen' 2> said`
	admin := a.Admin(t)
	awaitShares := func(members int) {
		t.Helper()
		Await(t, "even shares", func() bool {
			groups, _ := admin.DescribeGroups(t.Context(), "spread")
			even := groups["spread"].State == "Stable" && len(groups["spread"].Members) == members
			for _, m := range groups["spread"].Members {
				share, ok := m.Assigned.AsConsumer()
				even = even && ok && len(share.Topics) == 1 && len(share.Topics[0].Partitions) == 4/members
			}
			return even
		})
	}
	round := func(name string) {
		t.Helper()
		one.Sh(`for p in 0 1 2 3; do echo $1$p >> $MNT/$T/$p/log; done`, name)
		Await(t, "the cursors", func() bool {
			return one.Sh(`cat $MNT/$T/*/cursors/spread 2> /dev/null || true`) == one.Sh(`cat $MNT/$T/*/end`)
		})
	}
	one.Follow(consume)
	Await(t, "the cursors", func() bool { return strings.Count(one.Sh(`cat said || true`), "did not exist") == 4 })
	round("a")
	two.Follow(consume)
	awaitShares(2)
	round("b")
	two.Reload()
	round("c")
	two.WantOutput(`cut -c 1 seen`, "b\nb\nc\nc\n")
	one.WantOutput(`kafka tool consumer-groups --bootstrap-server $BROKERS --describe --group spread | awk '$1 == "spread" { print $6, $NF }'`, strings.Repeat("0 topicfs\n", 4))

	one.Sh(`echo 1 >> $P/log`)
	round("d")
	one.WantFailure(`topicfs consume --cursor spread $P -- touch ran`, 1, "busy")
	two.EndDaemon(9)
	round("e")
	one.WantOutput(`test ! -e ran; sort seen `+two.Dir+`/seen | xargs`, "1 a0 a1 a2 a3 b0 b1 b2 b3 c0 c1 c2 c3 d0 d1 d2 d3 e0 e1 e2 e3\n")
	two.Mount("--brokers", a.Brokers)
}

func TestApacheGroupMayHaveJavaMembersToo(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	s := a.mounted(t, "mixed")
	s.Sh(`mkdir $MNT/$T $MNT/$T/1; touch $MNT/$T/{0,1}/cursors/mixed`)
	s.Follow(`kafka tool console-consumer --bootstrap-server $BROKERS --topic $T --group mixed --command-property heartbeat.interval.ms=200 > java`)
	s.Follow(`topicfs consume --follow --cursor mixed $MNT/$T > ours`)
	admin := a.Admin(t)
	Await(t, "a partition for each", func() bool {
		groups, _ := admin.DescribeGroups(t.Context(), "mixed")
		served := 0
		for _, m := range groups["mixed"].Members {
			if share, ok := m.Assigned.AsConsumer(); ok && len(share.Topics) == 1 && len(share.Topics[0].Partitions) == 1 {
				served++
			}
		}
		return served == 2
	})
	s.Sh(`echo a >> $MNT/$T/0/log; echo b >> $MNT/$T/1/log`)
	Await(t, "a record at each", func() bool { return s.Sh(`test -s java -a -s ours && sort java ours || true`) == "a\nb\n" })
}

// One member's command is still running when a second member joins. Its daemon is reloaded before the command ends.
func TestApacheMemberKeepsAPartitionUntilItsRunEnds(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	admin := a.Admin(t)
	for _, partition := range []string{"0", "1"} { // one of the two is the partition that has to move
		name := "held" + partition
		slow, other := a.mounted(t, name), a.mounted(t, name)
		slow.Sh(`mkdir $MNT/$T $MNT/$T/1; touch $MNT/$T/{0,1}/cursors/$T; echo record >> $MNT/$T/$1/log`, partition)
		slow.Follow(`topicfs consume --follow --cursor $T $MNT/$T -- sh -c 'cat >> seen; until test -e open; do sleep 0.05; done'`)
		Await(t, "the run", func() bool { return slow.Sh(`cat seen || true`) == "record\n" })
		other.Follow(`topicfs consume --follow --cursor $T $MNT/$T >> seen`)
		isStable := func(members, partitions int) bool {
			groups, _ := admin.DescribeGroups(t.Context(), name)
			return groups[name].State == "Stable" && len(groups[name].Members) == members && len(groups.AssignedPartitions()[name]) >= partitions
		}
		Await(t, "the rebalance", func() bool { return isStable(2, 1) })
		slow.Reload()
		other.Follow(`bash -c 'exec 3<> $MNT/$T/member=$T; until test -e leave; do sleep 0.05; done'`)
		Await(t, "one more rebalance", func() bool { return isStable(3, 1) })
		other.Sh(`touch leave`)
		Await(t, "the third to leave", func() bool { return isStable(2, 1) })
		slow.Sh(`touch open`)
		Await(t, "both partitions to be served", func() bool {
			return isStable(2, 2) && other.Sh(`cat $MNT/$T/[01]/cursors/$T`) == other.Sh(`cat $MNT/$T/[01]/end`)
		})
		other.WantOutput(`cat seen `+slow.Dir+`/seen`, "record\n")
	}
}

func TestApacheMemberThatIsStillJoiningEndsAtOnceAndMovesNoCursor(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	s, admin := a.mounted(t, "joining"), a.Admin(t)
	s.Sh(`mkdir $MNT/$T; echo a >> $P/log`)
	awaitMembers := func(count int) {
		t.Helper()
		Await(t, "the members", func() bool {
			groups, _ := admin.DescribeGroups(t.Context(), "joining")
			return len(groups["joining"].Members) == count && (count > 1 || groups["joining"].State != "CompletingRebalance")
		})
	}
	// A member that has died holds every rebalance up, for longer than this test waits.
	dead := s.Command(`exec kcat -b $BROKERS -G $T -X session.timeout.ms=200000 -X enable.auto.commit=false $T`)
	Check(t, dead.Start())
	awaitMembers(1)
	_, _ = dead.Process.Kill(), dead.Wait()
	for _, end := range []func(pid int){func(pid int) { Check(t, syscall.Kill(pid, syscall.SIGINT)) }, func(int) { s.Unmount() }} {
		consume := s.Command(`exec topicfs consume --follow --cursor $T --from end $MNT/$T`)
		Check(t, consume.Start())
		awaitMembers(2)
		end(consume.Process.Pid)
		Check(t, consume.Wait())
		awaitMembers(1)
	}
	a.mounted(t, "joining").WantOutput(`ls $P/cursors`, "")
}
