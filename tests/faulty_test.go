package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"topicfs/internal/sys/failpoint"
	"topicfs/internal/testenv"
)

// faults are planted in each daemon that installed starts. Only the faulty program heeds them.
var faults = []string{
	// A look-up of "panic" kills the worker. So does a write of either line, once its records are stored.
	"lookup/panic=panic",
	"write-stored/panic\n=panic",
	"write-stored/lethal\n=kill",
	// These do nothing until holdSyncs makes their files.
	"segment-sync=count:$WORK/syncs",
	"segment-sync=wait:$WORK/hold",
	"no-prune",
}

var faulty struct {
	sync.Once
	err error
}

// faultyBinary returns a program that has failpoints, and whose version is "faulty".
func faultyBinary(t testing.TB) string {
	t.Helper()
	root := testenv.Root(t)
	path := filepath.Join(binDir, "faulty", "topicfs")
	faulty.Do(func() {
		command := exec.Command("go", "build", "-C", root, "-buildvcs=false", fmt.Sprint("-race=", raceEnabled()),
			"-tags=failpoints", "-ldflags=-X topicfs/internal/cli.version=faulty", "-o", path, ".")
		if output, err := command.CombinedOutput(); err != nil {
			faulty.err = fmt.Errorf("go build: %w\n%s", err, output)
		}
	})
	check(t, faulty.err)
	return path
}

// installed makes a site whose daemon runs from the link $WORK/bin/topicfs, and mounts it.
func installed(t *testing.T, program string) *site {
	t.Helper()
	s := newSite(t)
	s.sh(`mkdir bin; ln -s "$1" bin/topicfs`, program)
	env := s.env
	planted := strings.ReplaceAll(strings.Join(faults, ";"), "$WORK", s.dir)
	s.env = append(s.env, "PATH="+s.dir+"/bin:"+os.Getenv("PATH"), failpoint.Variable+"="+planted)
	s.mount()
	s.env = env
	check(t, os.MkdirAll(s.partition, 0o777))
	return s
}
