package tests

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

const appending = os.O_WRONLY | os.O_APPEND

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErrno(t testing.TB, what string, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s gave %v, want %v", what, err, want)
	}
}

func wantText(t testing.TB, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Errorf("%s has %d bytes, want %d; from byte %d it is %.80q, want %.80q", what, len(got), len(want), at, got[at:], want[at:])
}

func wantFile(t testing.TB, path, want string) {
	t.Helper()
	wantText(t, path, readFile(t, path), want)
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

// open gives a blocking file, as most programs have, which the test's end closes.
func open(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	fd, err := syscall.Open(path, flags|syscall.O_CLOEXEC, 0o666)
	for errors.Is(err, syscall.EINTR) {
		fd, err = syscall.Open(path, flags|syscall.O_CLOEXEC, 0o666)
	}
	if err != nil {
		t.Fatalf("open %s: %v", path, err)
	}
	file := os.NewFile(uintptr(fd), path)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func write(t testing.TB, file *os.File, text string) {
	t.Helper()
	_, err := file.WriteString(text)
	check(t, err)
}

// writeOnce makes one system call, where File.Write would go on after a short write.
func writeOnce(file *os.File, text string) (int, error) {
	return syscall.Write(int(file.Fd()), []byte(text))
}

func appendTo(t testing.TB, path, text string) {
	t.Helper()
	file := open(t, path, appending)
	write(t, file, text)
	check(t, file.Close())
}

func sizeOf(t testing.TB, file *os.File) int64 {
	t.Helper()
	info, err := file.Stat()
	check(t, err)
	return info.Size()
}
