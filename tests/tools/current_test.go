package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// rotation writes failures from ever new addresses, and knows what a follower of current must have seen.
type rotation struct {
	*Site
	count            int
	lines, addresses string
	// roll makes the next line start a segment.
	roll func()
}

func (r *rotation) fail(times int) {
	for range times {
		r.count++
		address := fmt.Sprintf("192.0.2.%d", r.count)
		line := fmt.Sprintf("%s failure from %s\n", time.Now().Format(time.RFC3339), address)
		AppendTo(r.T, r.Path("log"), line)
		r.lines += line
		r.addresses += address + "\n"
	}
}

// play rolls and cuts the log in each way. caughtUp must wait for the follower, and check what it has seen.
func (r *rotation) play(caughtUp func()) {
	caughtUp()
	r.fail(1)
	caughtUp()

	// Rolls come close together, and lines are unread at each.
	for range 4 {
		r.fail(2)
		r.roll()
	}
	r.fail(1)
	caughtUp()

	// Old segments go, and the worker dies while lines are unread.
	r.Control("delete-before -1")
	r.fail(1)
	r.roll()
	r.fail(2)
	r.KillWorker()
	caughtUp()

	// The start moves inside the file that is being read, which is then rolled.
	r.Control("delete-before -1")
	r.roll()
	r.fail(2)
	caughtUp()

	// All records go, which leaves an empty segment.
	r.Control("delete-before end")
	r.fail(1)
	r.roll()
	r.fail(1)
	caughtUp()
}

// eachMount runs a test on a local mount, and on that of a cluster.
func eachMount(t *testing.T, test func(*testing.T, *rotation)) {
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		s := Mounted(t)
		test(t, &rotation{Site: s, roll: func() { s.Control("roll") }})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		broker, listener := Listening(t)
		broker.Sh(`mkdir -p $P; echo segment.ms=1 > $MNT/t/config`) // The replica then rolls at almost every line.
		s := NewSite(t)
		s.Mount("--brokers", listener.Brokers)
		test(t, &rotation{Site: s, roll: func() {}})
	})
}

func TestTailFollowsCurrentThroughRollsAndCuts(t *testing.T) {
	t.Parallel()
	eachMount(t, func(_ *testing.T, r *rotation) {
		r.fail(1)
		tailed := r.Follow(`tail -s 0.005 -F $P/current 2> /dev/null`)
		r.play(func() { tailed(r.lines) })
	})
}

func TestFail2banCountsEachFailureInCurrentOnce(t *testing.T) {
	testenv.Slow(t, "fail2ban takes seconds to follow each roll")
	t.Parallel()
	const python = "/usr/bin/python3" // Debian's packages are for this one.
	if err := exec.Command(python, "-c", "import fail2ban, pyinotify").Run(); err != nil {
		testenv.Missing(t, "fail2ban or pyinotify is not installed")
	}
	script, err := filepath.Abs("testdata/jails.py")
	Check(t, err)
	for _, backend := range []string{"polling", "pyinotify"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			eachMount(t, func(t *testing.T, r *rotation) {
				r.fail(1)
				output := r.Dir + "/counted"
				RunBeside(t, "fail2ban", exec.Command(python, script, backend, r.Path("current"), output))
				r.play(func() {
					for _, jail := range []string{output + ".0", output + ".1"} {
						Await(t, "the last failure in "+jail, func() bool {
							counted, _ := os.ReadFile(jail)
							return strings.HasSuffix(string(counted), fmt.Sprintf(".%d\n", r.count))
						})
						WantFile(t, jail, r.addresses)
					}
				})
			})
		})
	}
}
