package tests

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// holdSyncs has the faulty program's syncs of segments wait, until release. It adds a line to $WORK/syncs for each.
func (s *site) holdSyncs() (release func()) {
	s.sh(`touch hold; : > syncs`)
	release = func() { _ = os.Remove(s.dir + "/hold") }
	s.t.Cleanup(release)
	return release
}

func TestWritersThatSyncShareASyncAndStillWakeWatchers(t *testing.T) {
	const writers = 16
	for config, flag := range map[string]int{"flush.ms=1h": syscall.O_DSYNC, "flush.ms=0": 0} {
		s := installed(t, faultyBinary(t))
		s.sh(`echo $1 > $MNT/t/config`, config)
		tailed, in := s.follow(`tail -s 0.02 -F $P/log`), newInotify(t)
		in.watch("log", s.path("log"))
		files := make([]*os.File, writers)
		for i := range files {
			files[i] = open(t, s.path("log"), appending|flag)
		}
		release := s.holdSyncs()
		var writing sync.WaitGroup
		for _, file := range files {
			writing.Go(func() { _, _ = writeOnce(file, "line\n") })
		}
		await(t, "all the writes to reach the daemon", func() bool { return readFile(t, s.path("end")) == fmt.Sprintln(writers) })
		release()
		writing.Wait()
		if syncs := strings.Count(readFile(t, s.dir+"/syncs"), "\n"); syncs < 1 || syncs > 3 {
			t.Errorf("with %s, %d writes took %d syncs", config, writers, syncs)
		}
		s.killWorker()
		in.wantAfter("a write on a node of its own", func() { write(t, files[writers-1], "last\n") }, "log MODIFY")
		tailed(strings.Repeat("line\n", writers) + "last\n")
		in.wantAfter("a plain write", func() { appendTo(t, s.path("log"), "plain\n") }, "log MODIFY")
	}
}

func TestAppendDoesNotWaitForTheSyncCommand(t *testing.T) {
	s := installed(t, faultyBinary(t))
	s.sh(`echo flush.ms=1h > $MNT/t/config; seq -f %099g 20000 >> $P/log`)
	file, release := open(t, s.path("log"), appending), s.holdSyncs()
	syncing := s.command(`sync $P/log`)
	check(t, syncing.Start())
	await(t, "the sync", func() bool { return readFile(t, s.dir+"/syncs") != "" })
	write(t, file, "open before\n")
	s.wantOutput(`echo opened since >> $P/log; cat $P/@-2`, "open before\nopened since\n")
	release()
	check(t, syncing.Wait())
}

func TestFlockHoldsAcrossAllOfANamesNodes(t *testing.T) {
	s := mounted(t)
	try := func(file *os.File, how int) error { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) }
	shared, aside := open(t, s.path("log"), appending|syscall.O_DSYNC), open(t, s.path("log"), appending|syscall.O_DSYNC)
	check(t, try(aside, unix.LOCK_SH))
	check(t, try(shared, unix.LOCK_SH))
	wantErrno(t, "a lock beside a shared one", try(shared, unix.LOCK_EX), syscall.EWOULDBLOCK)
	check(t, try(aside, unix.LOCK_EX))
	wantErrno(t, "a shared lock beside another", try(shared, unix.LOCK_SH), syscall.EWOULDBLOCK)

	s.sh(`echo a >> $P/log; echo delete-before end > $P/ctl`)
	s.killWorker()
	s.wantOutput(`flock -n $P/log true || echo held; flock -w 0.1 $P/log true || echo gave up; flock -n $P/log.kv echo another`, "held\ngave up\nanother\n")
	waiter := s.follow(`bash -c 'exec 3< $P/log; echo waiting; flock 3; cat $P/log'`)
	waiter("waiting\n")
	s.reload()
	write(t, aside, "unfinished")
	check(t, aside.Close())
	waiter("waiting\nunfinished\n")
}

func TestFlockOfARemovedPartitionHoldsUpNoNewOne(t *testing.T) {
	mounted(t).sh(`exec 3< $P/log; flock 3; rmdir $P; mkdir $P; flock -n $P/log true`)
}

func TestReaderThatOpensAsTheSyncCommandDoesStillHears(t *testing.T) {
	s := mounted(t)
	s.sh(`echo flush.ms=1h > $MNT/t/config; seq -f %099g 20000 >> $P/log`)
	file, in := open(t, s.path("log"), os.O_RDONLY|syscall.O_NONBLOCK), newInotify(t)
	in.watch("log", fmt.Sprint("/proc/self/fd/", file.Fd()))
	in.wantAfter("a write", func() { appendTo(t, s.path("log"), "x\n") }, "log MODIFY")
}
