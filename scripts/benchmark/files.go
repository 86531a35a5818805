package main

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
)

// Mounts are driven by bare system calls, as package os adds requests of its own.

const appending = syscall.O_WRONLY | syscall.O_APPEND

func retry(call, what string, do func() (int, error)) int {
	for {
		n, err := do()
		if err == nil {
			return n
		}
		if !errors.Is(err, syscall.EINTR) {
			failf("%s %s: %w", call, what, err)
		}
	}
}

func open(path string, flags int) int {
	return retry("open", path, func() (int, error) { return syscall.Open(path, flags|syscall.O_CLOEXEC, 0o600) })
}

func closeFile(fd int) { check(syscall.Close(fd)) }

func write(fd int, data []byte) {
	for len(data) > 0 {
		data = data[retry("write", "a file", func() (int, error) { return syscall.Write(fd, data) }):]
	}
}

// fill reads until buf is full or the file ends, and returns what it read.
func fill(fd int, buf []byte) []byte {
	for done := 0; done < len(buf); {
		n := retry("read", "a file", func() (int, error) { return syscall.Read(fd, buf[done:]) })
		if n == 0 {
			return buf[:done]
		}
		done += n
	}
	return buf
}

func readStart(path string, buf []byte) []byte {
	fd := open(path, syscall.O_RDONLY)
	defer closeFile(fd)
	return fill(fd, buf)
}

func appendTo(path string, data []byte) {
	fd := open(path, appending)
	defer closeFile(fd)
	write(fd, data)
}

func sizeOf(path string) int {
	var st syscall.Stat_t
	retry("stat", path, func() (int, error) { return 0, syscall.Stat(path, &st) })
	return int(st.Size)
}

func readAll(path string) []byte { return readStart(path, make([]byte, sizeOf(path)+1)) }

// wantFile checks that the file holds exactly so many copies of want.
func (l *lab) wantFile(path string, want []byte, copies int) {
	fd := open(path, syscall.O_RDONLY)
	defer closeFile(fd)
	buf := make([]byte, 128<<10)
	for range copies {
		l.checkInterrupt()
		for part := range slices.Chunk(want, len(buf)) {
			wantBytes(path, fill(fd, buf[:len(part)]), part)
		}
	}
	wantBytes(path, fill(fd, buf), nil)
}

func wantBytes(what string, got, want []byte) {
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	failf("%s: read %.60q where %.60q belongs", what, got[at:], want[at:])
}
