package keeper

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/handover"
)

func TestStateIsTakenOnlyFromTheSameVersion(t *testing.T) {
	config := handover.Encode(map[string]any{"dir": "/\xff", "added later": 1})
	// Release 2's state is a series of gobs, of which the first is its version.
	var release2 bytes.Buffer
	check(t, gob.NewEncoder(&release2).Encode(2))
	for name, c := range map[string]struct {
		saved []byte
		want  error
	}{
		"unknown fields": {handover.Encode(map[string]any{"version": stash.Version, "config": config, "added later": 1}), nil},
		"later version":  {handover.Encode(state{Version: stash.Version + 1, Config: config}), errIncompatible},
		"release 2":      {release2.Bytes(), errIncompatible},
		"nothing":        {nil, errIncompatible},
	} {
		fd, err := unix.MemfdCreate("state", unix.MFD_CLOEXEC)
		check(t, err)
		_, err = unix.Write(fd, c.saved)
		check(t, err)
		var got testConfig
		err = new(state).load(fd, &got)
		if !errors.Is(err, c.want) || err == nil && got.Dir != "/\xff" {
			t.Errorf("%s: loaded %+v with the error %v, want %v", name, got, err, c.want)
		}
	}
}

func TestMessageArrivesWholeEvenIfItsSenderHasGone(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	var pipe [2]int
	check(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	defer closeAll(ends[1], pipe[0], pipe[1])
	send(ends[1], message{Kind: stop}) // The other side never reads this.
	send(ends[0], message{
		Kind:    serve,
		Failure: strings.Repeat("\xff", 2*maxMessage),
		fds:     map[string]int{deviceFd: pipe[0], intakeFd: pipe[1], listenerFd: none},
	})
	closeAll(ends[0])

	buffer := make([]byte, maxMessage)
	m, err := receive(ends[1], buffer)
	check(t, err)
	defer closeAll(m.fd(deviceFd), m.fd(intakeFd))
	if m.Kind != serve || m.Failure != strings.Repeat("\xff", maxFailure) || m.fd(listenerFd) != none {
		t.Errorf("got a %s message with a failure of %d bytes, and the descriptors %v", m.Kind, len(m.Failure), m.fds)
	}
	for name, want := range map[string]int{deviceFd: unix.O_RDONLY, intakeFd: unix.O_WRONLY} {
		if flags, err := unix.FcntlInt(uintptr(m.fd(name)), unix.F_GETFL, 0); err != nil || flags&unix.O_ACCMODE != want {
			t.Errorf("%s is not the end of the pipe that was sent under that name (%v)", name, err)
		}
	}
	if _, err := receive(ends[1], buffer); !errors.Is(err, io.EOF) {
		t.Errorf("after the last message came %v", err)
	}
}
