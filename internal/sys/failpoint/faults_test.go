package failpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func panicOf(f func()) (text string) {
	defer func() {
		if cause := recover(); cause != nil {
			text = fmt.Sprint(cause)
		}
	}()
	f()
	return ""
}

func TestFaultActsOnlyAtItsPointAndForItsSubject(t *testing.T) {
	all := parse("lookup/x=panic;write-stored=panic")
	for _, c := range []struct {
		point         Point
		subject, want string
	}{
		{Lookup, "x", "planted at lookup"},
		{Lookup, "xy", ""},
		{WriteStored, "anything", "planted at write-stored"},
		{SegmentSync, "x", ""},
	} {
		if got := panicOf(func() { all.reach(c.point, c.subject) }); got != c.want {
			t.Errorf("%s with %q panics with %q, want %q", c.point, c.subject, got, c.want)
		}
	}
}

func TestMisspeltActionIsNotIgnored(t *testing.T) {
	if got := panicOf(func() { parse("lookup=panik").reach(Lookup, "") }); !strings.Contains(got, `"panik"`) {
		t.Errorf("it panics with %q", got)
	}
}

func TestActionsOfOnePointRunInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "gate")
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		passed := make(chan struct{}, 1)
		go func() {
			parse("segment-sync=count:"+file+";segment-sync=wait:"+file).reach(SegmentSync, "")
			passed <- struct{}{}
		}()
		time.Sleep(time.Second) // The clock is synctest's.
		if counted, _ := os.ReadFile(file); string(counted) != "segment-sync\n" || len(passed) > 0 {
			t.Errorf("while the file exists, it holds %q and %d goroutines have passed", counted, len(passed))
		}
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
		<-passed
	})
}
