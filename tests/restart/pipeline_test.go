package restart

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func newPipeline(t *testing.T) *Pipeline {
	s := NewSite(t)
	s.WithoutRaceDetector() // The detector would make hundreds of starts take minutes.
	mount := func(s *Site) { s.Mount("--set", "segment.bytes=16KiB", "--check-interval", "50ms") }
	mount(s)
	s.Sh(`mkdir -p "$MNT"/{in,a,b,out}/{0..2}`)
	return &Pipeline{Sites: []*Site{s}, Topics: [4]string{"in", "a", "b", "out"}, Processes: testenv.Scaled(2, 3), Remount: mount}
}

func TestPipelineLedgerHasEachLineOnce(t *testing.T) {
	Check(t, newPipeline(t).Run(testenv.Scaled(10, 300)))
}

func TestPipelineLedgerFailsIfTheCommitIsSplit(t *testing.T) {
	testenv.Slow(t, "it needs many kills to be sure of a repeated line")
	p := newPipeline(t)
	p.SplitsCommit = true
	if err := p.Run(80); err == nil {
		t.Error("the ledger found no line twice, so its kills do not come between an output and its cursor")
	} else {
		t.Log(err)
	}
}

// holdCommit starts a stage, and returns once its commit waits at a failpoint. release lets commits pass again.
func holdCommit(s *Site, point string) (stage *os.Process, wait func() error, release func()) {
	s.Sh(`: > reached; touch "$1"`, point)
	command := s.Command(`exec topicfs consume --cursor c "$P" --to "$MNT/out/log" -- sh -c 'echo run >> runs; cat'`)
	Check(s.T, command.Start())
	Await(s.T, point, func() bool { return strings.Contains(ReadFile(s.T, s.Dir+"/reached"), point) })
	return command.Process, command.Wait, func() { Check(s.T, os.Remove(s.Dir+"/"+point)) }
}

func TestStageGoesOnThroughACrashAtEachStepOfItsCommit(t *testing.T) {
	s := Installed(t, FaultyBinary(t))
	s.Sh(`mkdir "$MNT/out"`)
	want := ""
	for _, point := range []string{"before-decision", "after-decision", "after-markers"} {
		AppendTo(t, s.Path("log"), point+"\n")
		want += point + "\n"
		_, wait, release := holdCommit(s, point)
		s.KillWorker()
		release()
		Check(t, wait())
		s.WantOutput(`cat "$MNT/out/log"; wc -l < runs; rm runs; cmp "$P/end" "$P/cursors/c"`, want+"1\n")
	}
}

func TestStageThatIsKilledWithItsWorkerRepeatsNothing(t *testing.T) {
	s := Installed(t, FaultyBinary(t))
	s.Sh(`mkdir "$MNT/out"`)
	want := ""
	for _, point := range []string{"before-decision", "after-decision", "after-markers"} {
		AppendTo(t, s.Path("log"), point+"\n")
		want += point + "\n"
		stage, wait, release := holdCommit(s, point)
		Check(t, stage.Signal(syscall.SIGKILL))
		s.KillWorker()
		release()
		_ = wait()
		s.WantOutput(`topicfs consume --cursor c "$P" --to "$MNT/out/log" -- cat; cat "$MNT/out/log"`, want)
	}
}

func TestTransactionEndsWithItsWorker(t *testing.T) {
	s := Mounted(t)
	s.Sh(`mkdir -p "$MNT/out/0"; echo in >> "$P/log"; touch "$P/cursors/c"`)
	commands := Open(t, s.Path("cursors/transaction=c"), os.O_WRONLY)
	Write(t, commands, "begin x\n")
	log := Open(t, s.Mnt+"/out/0/log+x", Appending)
	Write(t, log, "lost\nfrag")
	s.Restart()
	_, err := log.WriteString("ment\n")
	WantErrno(t, "a write after the restart", err, syscall.ECANCELED)
	_, err = commands.WriteString("commit 0 1\n")
	WantErrno(t, "the commit", err, syscall.ECANCELED)

	Write(t, commands, "begin x\n")
	_, err = log.WriteString("ment\n")
	WantErrno(t, "a write of the old file under the new transaction's name", err, syscall.ECANCELED)
	AppendTo(t, s.Mnt+"/out/0/log+x", "kept\n")
	Write(t, commands, "commit 0 1\n")
	s.WantOutput(`cat "$MNT/out/log" "$P/cursors/c"`, "kept\n1\n")
}
