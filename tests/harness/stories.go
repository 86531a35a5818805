package tests

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

// TestStories runs testdata/*.txtar. A story has $MNT, $DATA and $P, which is
// $MNT/t/0, and these commands beside testscript's own:
//
//	need TOOL...            skip, or fail in CI, without these programs
//	golden                  set $GOLDEN to the directory of Kafka's sample logs
//	mount [FLAG...]         mount $DATA on $MNT
//	unmount
//	damaged                 the story leaves damage on purpose, so skip the last verify
//	enddaemon [SIGNAL]      wait for the daemon to exit, after sending it SIGNAL
//	[!] sh SCRIPT           run bash -eu
//	prints SCRIPT [LINE...] SCRIPT must succeed and print exactly these lines
//	refused SCRIPT PATTERN  SCRIPT must fail, with PATTERN on standard error
//	await SCRIPT            repeat SCRIPT until it succeeds
func TestStories(t *testing.T) { testscript.Run(t, storyParams(t)) }

func storyParams(t *testing.T) testscript.Params {
	binary(t)
	return testscript.Params{
		Dir:      "testdata",
		Deadline: time.Now().Add(5 * patience),
		Setup: func(env *testscript.Env) error {
			s := siteIn(env.T().(testing.TB), env.WorkDir)
			env.Vars = append(env.Vars, s.env...)
			env.Values[siteKey{}] = s
			env.Defer(s.teardown)
			return nil
		},
		Condition: clusterCondition(false),
		Cmds: map[string]storyCommand{
			"need":      positive(0, cmdNeed),
			"golden":    positive(0, func(ts *testscript.TestScript, _ []string) { ts.Setenv("GOLDEN", testenv.Golden(siteOf(ts).t)) }),
			"mount":     positive(0, func(ts *testscript.TestScript, flags []string) { siteOf(ts).mount(flags...) }),
			"unmount":   positive(0, func(ts *testscript.TestScript, _ []string) { siteOf(ts).unmount() }),
			"damaged":   positive(0, func(ts *testscript.TestScript, _ []string) { siteOf(ts).damaged = true }),
			"enddaemon": positive(0, cmdEndDaemon),
			"sh":        cmdSh,
			"prints":    positive(1, cmdPrints),
			"refused":   positive(2, cmdRefused),
			"await":     positive(1, cmdAwait),
		},
	}
}

type (
	siteKey      struct{}
	storyCommand = func(ts *testscript.TestScript, negated bool, args []string)
)

func siteOf(ts *testscript.TestScript) *site { return ts.Value(siteKey{}).(*site) }

// positive makes a command that cannot take "!".
func positive(minArgs int, run func(*testscript.TestScript, []string)) storyCommand {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < minArgs {
			ts.Fatalf("this command takes no ! and at least %d arguments", minArgs)
		}
		run(ts, args)
	}
}

func bash(ts *testscript.TestScript, script string) error { return ts.Exec("bash", "-euc", script) }

func cmdNeed(ts *testscript.TestScript, tools []string) {
	for _, tool := range tools {
		testenv.Tool(siteOf(ts).t, tool)
	}
}

func cmdEndDaemon(ts *testscript.TestScript, args []string) {
	var signal syscall.Signal
	if len(args) > 0 {
		if signal = unix.SignalNum(args[0]); signal == 0 {
			ts.Fatalf("unknown signal %q", args[0])
		}
	}
	siteOf(ts).endDaemon(signal)
}

func cmdSh(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 1 {
		ts.Fatalf("usage: sh SCRIPT")
	}
	if err := bash(ts, args[0]); (err != nil) != negated {
		ts.Fatalf("unexpected result: %v", err)
	}
}

func cmdPrints(ts *testscript.TestScript, args []string) {
	ts.Check(bash(ts, "set -o pipefail; "+args[0]))
	if want := strings.Join(append(args[1:], ""), "\n"); ts.ReadFile("stdout") != want {
		ts.Fatalf("printed %.200q, want %q", ts.ReadFile("stdout"), want)
	}
}

func cmdRefused(ts *testscript.TestScript, args []string) {
	if bash(ts, args[0]) == nil {
		ts.Fatalf("unexpected success")
	}
	matched, err := regexp.MatchString(args[1], ts.ReadFile("stderr"))
	ts.Check(err)
	if !matched {
		ts.Fatalf("no %q on standard error", args[1])
	}
}

func cmdAwait(ts *testscript.TestScript, args []string) {
	for deadline := time.Now().Add(patience); bash(ts, args[0]) != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting")
		}
	}
}
