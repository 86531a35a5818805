package tools

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// inBackground runs a recipe that starts jobs, and ends them with the test.
func inBackground(s *Site, recipe string) {
	shell := s.Command(recipe + `trap 'kill $(jobs -p); wait' TERM; touch "$WORK/started"; wait`)
	Check(s.T, shell.Start())
	s.T.Cleanup(func() { _, _ = shell.Process.Signal(syscall.SIGTERM), shell.Wait() })
	Await(s.T, "the recipe", func() bool { return syscall.Access(s.Dir+"/started", 0) == nil })
}

func awaitLines(s *Site, name string, want ...string) {
	s.T.Helper()
	var got []string
	Await(s.T, name, func() bool {
		got = slices.Sorted(strings.Lines(ReadFile(s.T, s.Mnt+"/"+name)))
		return len(got) >= len(want)
	})
	WantText(s.T, name, strings.Join(got, ""), strings.Join(slices.Sorted(slices.Values(want)), ""))
}

func TestRecipeMakesAPipeline(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`mkdir -p $MNT/api/0; echo db ok >> $MNT/api/log`)
	inBackground(s, s.Recipe("A pipeline", 1)[0])
	Await(t, "a run with no match", func() bool { return s.Sh(`cat $MNT/api/0/cursors/find || true`) == "1\n" })
	s.Sh(`printf '%s\n' 'db ERROR 1' 'web ok' 'db ERROR 2' >> $MNT/api/log`)
	awaitLines(s, "last-error/log", "db ERROR 1\n", "db ERROR 2\n")
	WantFile(t, s.Mnt+"/last-error/keys/db", "db ERROR 2")
}

func TestRecipeMakesAWorkQueue(t *testing.T) {
	testenv.Slow(t, "it waits through retries")
	t.Parallel()
	testenv.Tool(t, "jq")
	s := Mounted(t)
	blocks := s.Recipe("A work queue", 2)
	inBackground(s, blocks[0])
	late := s.Dir + "/made later"
	s.Sh(`printf '%s\n' "$1" /dev/null >> $MNT/jobs/log`, late)
	awaitLines(s, "failed/log", late+"\n")

	if shown := s.Sh(`touch "$1"; `+blocks[1], late); !strings.HasPrefix(shown, late+"\tjobs\t") || !strings.HasSuffix(shown, "\t123\n") {
		t.Errorf("the failed jobs are shown as %q", shown)
	}
	awaitLines(s, "results/log", s.Sh(`sha256sum /etc/passwd`), s.Sh(`sha256sum /dev/null`), s.Sh(`sha256sum "$1"`, late))
}

func TestManualCommitsATransactionByHand(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd $MNT; mkdir -p orders/0 reports; seq 3 >> orders/log; touch orders/0/cursors/audit`)
	s.Sh("cd $MNT\n" + s.DocBlocks("consumers.md", "Transactions from your own program", 1)[0])
	s.WantOutput(`cat $MNT/reports/log $MNT/orders/0/cursors/audit`, "checked\n3\n")
}
