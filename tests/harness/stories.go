package harness

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

// StoryParams sets testscript up for the stories in tests/testdata. TestStories lists their commands.
func StoryParams(t *testing.T) testscript.Params {
	Binary(t)
	return testscript.Params{
		Dir:      "../testdata",
		Deadline: time.Now().Add(5 * Patience),
		Setup: func(env *testscript.Env) error {
			s := SiteIn(env.T().(testing.TB), env.WorkDir)
			env.Vars = append(env.Vars, s.Env...)
			env.Values[siteKey{}] = s
			env.Defer(s.Teardown)
			return nil
		},
		Condition: ClusterCondition(false),
		Cmds: map[string]storyCommand{
			"need":      Positive(0, cmdNeed),
			"golden":    Positive(0, func(ts *testscript.TestScript, _ []string) { ts.Setenv("GOLDEN", testenv.Golden(SiteOf(ts).T)) }),
			"mount":     Positive(0, func(ts *testscript.TestScript, flags []string) { SiteOf(ts).Mount(flags...) }),
			"unmount":   Positive(0, func(ts *testscript.TestScript, _ []string) { SiteOf(ts).Unmount() }),
			"damaged":   Positive(0, func(ts *testscript.TestScript, _ []string) { SiteOf(ts).Damaged = true }),
			"enddaemon": Positive(0, cmdEndDaemon),
			"sh":        cmdSh,
			"prints":    Positive(1, cmdPrints),
			"refused":   Positive(2, cmdRefused),
			"await":     Positive(1, cmdAwait),
		},
	}
}

type (
	siteKey      struct{}
	storyCommand = func(ts *testscript.TestScript, negated bool, args []string)
)

// SiteOf returns the site in which a story runs.
func SiteOf(ts *testscript.TestScript) *Site { return ts.Value(siteKey{}).(*Site) }

// Positive makes a command that cannot take "!".
func Positive(minArgs int, run func(*testscript.TestScript, []string)) storyCommand {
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
		testenv.Tool(SiteOf(ts).T, tool)
	}
}

func cmdEndDaemon(ts *testscript.TestScript, args []string) {
	var signal syscall.Signal
	if len(args) > 0 {
		signal = unix.SignalNum(args[0])
		if signal == 0 {
			ts.Fatalf("unknown signal %q", args[0])
		}
	}
	SiteOf(ts).EndDaemon(signal)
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
	for deadline := time.Now().Add(Patience); bash(ts, args[0]) != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting")
		}
	}
}

// ClusterCondition lets a story mark a line with [cluster] or [!cluster].
func ClusterCondition(holds bool) func(string) (bool, error) {
	return func(condition string) (bool, error) {
		if condition != "cluster" {
			return false, fmt.Errorf("unknown condition %q", condition)
		}
		return holds, nil
	}
}
