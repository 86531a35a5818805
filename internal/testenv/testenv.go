// Package testenv finds what tests need from the machine, and says how much of the suite to run.
// A test whose needs are not met is skipped, except under CI=true, where it fails.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func inCI() bool { return os.Getenv("CI") == "true" }

// Missing skips the test for the given reason, or fails it under CI=true.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if inCI() {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Tool returns the path of the program called name.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "this test needs %s: %v", name, err)
	}
	return path
}

// JavaTool is Tool for a program that starts a JVM, which makes the test slow.
func JavaTool(t testing.TB, name string) string {
	t.Helper()
	Slow(t, "it starts a JVM")
	return Tool(t, name)
}

// Golden returns the directory of log files written by Kafka itself, which
// lies beside the repository. Tests must not write to it.
func Golden(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(Root(t), "..", "shared", "kafka-golden")
	if _, err := os.Stat(dir); err != nil {
		Missing(t, "this test needs Kafka's sample logs: %v", err)
	}
	return dir
}

// Root returns the directory that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			t.Fatal("no go.mod above the working directory")
		}
		dir = parent
	}
}
