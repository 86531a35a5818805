package harness

import (
	endian "encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// inotify gives each event as "WATCHED MODIFY" or "WATCHED/NAME CREATE".
type inotify struct {
	t     *testing.T
	fd    int
	names map[uint32]string
}

func NewInotify(t *testing.T) *inotify {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	Check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return &inotify{t, fd, map[uint32]string{}}
}

func (in *inotify) Watch(name, path string) {
	watch, err := unix.InotifyAddWatch(in.fd, path, unix.IN_MODIFY|unix.IN_CREATE)
	Check(in.t, err)
	in.names[uint32(watch)] = name
}

func (in *inotify) Take() (events []string) {
	buffer := make([]byte, 1<<20)
	size, _ := unix.Read(in.fd, buffer)
	for rest, word := buffer[:max(size, 0)], endian.NativeEndian.Uint32; len(rest) > 0; {
		end := unix.SizeofInotifyEvent + word(rest[12:])
		path := strings.TrimSuffix(in.names[word(rest)]+"/"+strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00"), "/")
		events = append(events, path+map[uint32]string{unix.IN_MODIFY: " MODIFY", unix.IN_CREATE: " CREATE"}[word(rest[4:])])
		rest = rest[end:]
	}
	return events
}

// WantAfter forgets the events so far, calls grow, and waits for the wanted events.
func (in *inotify) WantAfter(what string, grow func(), want ...string) {
	in.t.Helper()
	in.Take()
	grow()
	var got []string
	Await(in.t, fmt.Sprint(want, " after ", what), func() bool {
		got = append(got, in.Take()...)
		return !slices.ContainsFunc(want, func(event string) bool { return !slices.Contains(got, event) })
	})
}
