package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestLogFileHoldsLinesBackAndStaysBounded(t *testing.T) {
	descriptor, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer descriptor.Close()
	path := filepath.Join(t.TempDir(), logName)
	log := &logFile{limit: 4, fd: int(descriptor.Fd())}
	fmt.Fprint(log, "a\n")
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("before open, the file gave %v", err)
	}
	if err := log.open(path); err != nil {
		t.Fatal(err)
	}
	log.release()
	fmt.Fprint(log, "b\n")
	fmt.Fprint(log, "c\n")
	for path, want := range map[string]string{path + ".1": "a\nb\n", path: "c\n"} {
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
		}
	}
}
