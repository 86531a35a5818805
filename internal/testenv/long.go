package testenv

import (
	"os"
	"testing"
)

// longVariable is the switch that asks for every test at its full size. It is a variable
// of the environment because go test passes a flag to all packages or to none.
const longVariable = "TOPICFS_LONG_TESTS"

// Long says whether tests run at their full size. The test cache only notices variables
// that are read while a test runs, so its result must not be kept in a package variable.
func Long() bool {
	return os.Getenv(longVariable) == "1"
}

// Scaled returns the size of a test: a sample, or the full size in a long run.
func Scaled[T any](sample, full T) T {
	if Long() {
		return full
	}
	return sample
}

// Slow skips a test that has no short form, except in a long run and under CI=true. CI leaves it out of its
// run with the race detector, so as to run it once. The reason says what makes it slow, such as "it starts a JVM".
func Slow(t testing.TB, reason string) {
	t.Helper()
	if !Long() && (!inCI() || Race) {
		t.Skipf("%s; set %s=1 to run it", reason, longVariable)
	}
}
