package mount

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "topicfs/tests/harness"
)

// holdSyncs has the faulty program's syncs of segments wait, until release. It adds a line to $WORK/syncs for each.
func holdSyncs(s *Site) (release func()) {
	s.Sh(`touch hold; : > syncs`)
	release = func() { _ = os.Remove(s.Dir + "/hold") }
	s.T.Cleanup(release)
	return release
}

func TestWritersThatSyncShareASyncAndStillWakeWatchers(t *testing.T) {
	const writers = 16
	for config, flag := range map[string]int{"flush.ms=1h": syscall.O_DSYNC, "flush.ms=0": 0} {
		s := Installed(t, FaultyBinary(t))
		s.Sh(`echo $1 > $MNT/t/config`, config)
		tailed, in := s.Follow(`tail -s 0.02 -F $P/log`), NewInotify(t)
		in.Watch("log", s.Path("log"))
		files := make([]*os.File, writers)
		for i := range files {
			files[i] = Open(t, s.Path("log"), Appending|flag)
		}
		release := holdSyncs(s)
		var writing sync.WaitGroup
		for _, file := range files {
			writing.Go(func() { _, _ = WriteOnce(file, "line\n") })
		}
		Await(t, "all the writes to reach the daemon", func() bool { return ReadFile(t, s.Path("end")) == fmt.Sprintln(writers) })
		release()
		writing.Wait()
		if syncs := strings.Count(ReadFile(t, s.Dir+"/syncs"), "\n"); syncs < 1 || syncs > 3 {
			t.Errorf("with %s, %d writes took %d syncs", config, writers, syncs)
		}
		s.KillWorker()
		in.WantAfter("a write on a node of its own", func() { Write(t, files[writers-1], "last\n") }, "log MODIFY")
		tailed(strings.Repeat("line\n", writers) + "last\n")
		in.WantAfter("a plain write", func() { AppendTo(t, s.Path("log"), "plain\n") }, "log MODIFY")
	}
}

func TestAppendDoesNotWaitForTheSyncCommand(t *testing.T) {
	s := Installed(t, FaultyBinary(t))
	s.Sh(`echo flush.ms=1h > $MNT/t/config; seq -f %099g 20000 >> $P/log`)
	file, release := Open(t, s.Path("log"), Appending), holdSyncs(s)
	syncing := s.Command(`sync $P/log`)
	Check(t, syncing.Start())
	Await(t, "the sync", func() bool { return ReadFile(t, s.Dir+"/syncs") != "" })
	Write(t, file, "open before\n")
	s.WantOutput(`echo opened since >> $P/log; cat $P/@-2`, "open before\nopened since\n")
	release()
	Check(t, syncing.Wait())
}

func TestFlockHoldsAcrossAllOfANamesNodes(t *testing.T) {
	s := Mounted(t)
	try := func(file *os.File, how int) error { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) }
	shared, aside := Open(t, s.Path("log"), Appending|syscall.O_DSYNC), Open(t, s.Path("log"), Appending|syscall.O_DSYNC)
	Check(t, try(aside, unix.LOCK_SH))
	Check(t, try(shared, unix.LOCK_SH))
	WantErrno(t, "a lock beside a shared one", try(shared, unix.LOCK_EX), syscall.EWOULDBLOCK)
	Check(t, try(aside, unix.LOCK_EX))
	WantErrno(t, "a shared lock beside another", try(shared, unix.LOCK_SH), syscall.EWOULDBLOCK)

	s.Sh(`echo a >> $P/log; echo delete-before end > $P/ctl`)
	s.KillWorker()
	s.WantOutput(`flock -n $P/log true || echo held; flock -w 0.1 $P/log true || echo gave up; flock -n $P/log.kv echo another`, "held\ngave up\nanother\n")
	waiter := s.Follow(`bash -c 'exec 3< $P/log; echo waiting; flock 3; cat $P/log'`)
	waiter("waiting\n")
	s.Reload()
	Write(t, aside, "unfinished")
	Check(t, aside.Close())
	waiter("waiting\nunfinished\n")
}

func TestFlockOfARemovedPartitionHoldsUpNoNewOne(t *testing.T) {
	Mounted(t).Sh(`exec 3< $P/log; flock 3; rmdir $P; mkdir $P; flock -n $P/log true`)
}

func TestReaderThatOpensAsTheSyncCommandDoesStillHears(t *testing.T) {
	s := Mounted(t)
	s.Sh(`echo flush.ms=1h > $MNT/t/config; seq -f %099g 20000 >> $P/log`)
	file, in := Open(t, s.Path("log"), os.O_RDONLY|syscall.O_NONBLOCK), NewInotify(t)
	in.Watch("log", fmt.Sprint("/proc/self/fd/", file.Fd()))
	in.WantAfter("a write", func() { AppendTo(t, s.Path("log"), "x\n") }, "log MODIFY")
}
