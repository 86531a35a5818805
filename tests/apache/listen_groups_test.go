package apache

import (
	"os"
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

// startJavaMember runs a console consumer of topic t in group g, which appends to the file "read". The
// function that it returns stops it in good order.
func startJavaMember(t *testing.T, s *Site, properties ...string) (stop func()) {
	flags := "--command-property auto.commit.interval.ms=100 --command-property " + strings.Join(properties, " --command-property ")
	member := s.Command(`exec kafka tool console-consumer --bootstrap-server $BROKERS --topic t --group g --from-beginning ` + flags + ` >> read`)
	Check(t, member.Start())
	return func() {
		Check(t, member.Process.Signal(syscall.SIGTERM))
		_ = member.Wait() // Java's status is that of the signal.
	}
}

// writeAndAwait appends a line to a partition of t, which it makes if need be, and waits for the group's commit.
func writeAndAwait(t *testing.T, s *Site, partition, line string) {
	t.Helper()
	end := s.Sh(`mkdir -p $MNT/t/$1; echo $2 >> $MNT/t/$1/log; cat $MNT/t/$1/end`, partition, line)
	Await(t, "the group to commit "+line, func() bool {
		cursor, _ := os.ReadFile(s.Mnt + "/t/" + partition + "/cursors/g") // It is missing at first.
		return string(cursor) == end
	})
}

func TestJavaGroupMovesToTheConsumerProtocol(t *testing.T) {
	t.Parallel()
	s, run := withJava(t)
	admin := s.FindListener().Admin(t)
	stopClassic := startJavaMember(t, s, "group.protocol=classic", "heartbeat.interval.ms=200")
	writeAndAwait(t, s, "0", "a")
	stopModern := startJavaMember(t, s, "group.protocol=consumer")
	s.Sh(`mkdir $MNT/t/1`)
	Await(t, "both members", func() bool {
		described, _ := admin.DescribeConsumerGroups(t.Context(), "g")
		g := described["g"]
		return g.State == "Stable" && len(g.Members) == 2 && len(g.Members[0].Assignment)+len(g.Members[1].Assignment) == 2
	})
	s.KillWorker()
	writeAndAwait(t, s, "0", "b")
	writeAndAwait(t, s, "1", "c")
	stopClassic()
	s.Reload()
	writeAndAwait(t, s, "0", "d")
	writeAndAwait(t, s, "2", "e")
	run(`k consumer-groups --describe --group g --state | awk '/^g / { print $(NF-2), $(NF-1), $NF }'`, "uniform Stable 1\n")
	stopModern()
	run(`xargs < read; k consumer-groups --list --type consumer | awk '/^g / { print $2 }'`, "a b c d e\nConsumer\n")
}
