package failpoint

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

// faults has the faults that are planted at each point. This file has no build tag, so that a plain
// `go test` covers it. The linker leaves it out of an ordinary program.
type faults map[Point][]fault

type fault struct {
	subject string // "" matches every subject
	action  string
	file    string
}

var neverUnlocked sync.Mutex

func parse(list string) faults {
	all := faults{}
	for text := range strings.SplitSeq(list, ";") {
		where, what, _ := strings.Cut(text, "=")
		point, subject, _ := strings.Cut(where, "/")
		action, file, _ := strings.Cut(what, ":")
		all[Point(point)] = append(all[Point(point)], fault{subject, action, file})
	}
	return all
}

func (all faults) reach(point Point, subject string) {
	for _, f := range all[point] {
		if f.subject == "" || f.subject == subject {
			f.act(point)
		}
	}
}

func (f fault) act(point Point) {
	switch f.action {
	case "panic":
		panic("planted at " + string(point))
	case "kill":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {} // The signal takes a moment, and the caller must not go on meanwhile.
	case "count":
		if file, err := os.OpenFile(f.file, os.O_WRONLY|os.O_APPEND, 0); err == nil {
			defer file.Close()
			fmt.Fprintln(file, point)
		}
	case "wait":
		for syscall.Access(f.file, 0) == nil {
			time.Sleep(time.Millisecond)
		}
	case "deadlock":
		if os.Remove(f.file) == nil {
			neverUnlocked.Lock()
			neverUnlocked.Lock()
		}
	default:
		panic(fmt.Sprintf("%s gives %s the action %q; use panic, kill, count:FILE, wait:FILE or deadlock:FILE", Variable, point, f.action))
	}
}
