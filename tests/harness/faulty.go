package harness

import (
	"os"
	"slices"
	"strings"
	"testing"

	"topicfs/internal/sys/failpoint"
)

// faults are planted in each daemon that Installed starts. Only the faulty program heeds them.
var faults = []string{
	// A look-up of "panic" kills the worker. So does a write of either line, once its records are stored.
	"lookup/panic=panic",
	"write-stored/panic\n=panic",
	"write-stored/lethal\n=kill",
	// These do nothing until HoldSyncs makes their files.
	"segment-sync=count:$WORK/syncs",
	"segment-sync=wait:$WORK/hold",
	// A look-up of "stuck" deadlocks if $WORK/armed exists.
	"lookup/stuck=deadlock:$WORK/armed",
	// These do nothing until a test makes the file reached, and the file that has the point's name.
	"before-decision=count:$WORK/reached",
	"before-decision=wait:$WORK/before-decision",
	"after-decision=count:$WORK/reached",
	"after-decision=wait:$WORK/after-decision",
	"after-markers=count:$WORK/reached",
	"after-markers=wait:$WORK/after-markers",
	"no-prune",
}

// FaultyBinary returns a program that has failpoints, and whose version is "faulty".
func FaultyBinary(t testing.TB) string {
	t.Helper()
	return program(t, "faulty", raceFlag, "-tags=failpoints", "-ldflags=-X topicfs/internal/cli.version=faulty")
}

// Installed makes a site whose daemon runs from the link $WORK/bin/topicfs, and mounts it.
// The daemon gets moreFaults too.
func Installed(t *testing.T, program string, moreFaults ...string) *Site {
	t.Helper()
	s := NewSite(t)
	s.Sh(`mkdir bin; ln -s "$1" bin/topicfs`, program)
	env := s.Env
	planted := strings.ReplaceAll(strings.Join(slices.Concat(faults, moreFaults), ";"), "$WORK", s.Dir)
	s.Env = append(s.Env, "PATH="+s.Dir+"/bin:"+os.Getenv("PATH"), failpoint.Variable+"="+planted)
	s.Mount()
	s.Env = env
	Check(t, os.MkdirAll(s.Partition, 0o777))
	return s
}
