package harness

import (
	"os"
	"os/exec"
	"testing"

	"topicfs/internal/testenv"
)

// OtherPeoplesPrograms marks a test that is slow because it waits for other people's clients.
func OtherPeoplesPrograms(t testing.TB) {
	t.Helper()
	testenv.Slow(t, "it runs other people's clients")
}

// RunBeside starts a program and kills it when the test ends. If the test has failed, the end of the
// program's standard error is logged.
func RunBeside(t testing.TB, name string, command *exec.Cmd) {
	t.Helper()
	stderr, err := os.CreateTemp(t.TempDir(), "stderr")
	Check(t, err)
	defer stderr.Close()
	command.Stderr = stderr
	Check(t, command.Start())
	t.Cleanup(func() {
		_, _ = command.Process.Kill(), command.Wait()
		if t.Failed() {
			log := ReadFile(t, stderr.Name())
			t.Logf("the end of what %s said:\n%s", name, log[max(0, len(log)-4000):])
		}
	})
}
