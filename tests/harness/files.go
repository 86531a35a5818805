package harness

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Appending is the flags with which a shell opens a file for >>.
const Appending = os.O_WRONLY | os.O_APPEND

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func WantErrno(t testing.TB, what string, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s gave %v, want %v", what, err, want)
	}
}

func WantText(t testing.TB, what, got, want string) {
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

func WantFile(t testing.TB, path, want string) {
	t.Helper()
	WantText(t, path, ReadFile(t, path), want)
}

func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Check(t, err)
	return string(text)
}

// Open opens a file until the test ends. Unlike os.Open it leaves the file blocking, as most programs do.
func Open(t testing.TB, path string, flags int) *os.File {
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

func Write(t testing.TB, file *os.File, text string) {
	t.Helper()
	_, err := file.WriteString(text)
	Check(t, err)
}

// WriteOnce makes one system call, where File.Write would go on after a short write.
func WriteOnce(file *os.File, text string) (int, error) {
	return syscall.Write(int(file.Fd()), []byte(text))
}

func AppendTo(t testing.TB, path, text string) {
	t.Helper()
	file := Open(t, path, Appending)
	Write(t, file, text)
	Check(t, file.Close())
}

func SizeOf(t testing.TB, file *os.File) int64 {
	t.Helper()
	info, err := file.Stat()
	Check(t, err)
	return info.Size()
}

func ReadRest(t testing.TB, file io.Reader) string {
	t.Helper()
	text, err := io.ReadAll(file)
	Check(t, err)
	return string(text)
}

func ReadExactly(t testing.TB, file io.Reader, size int) string {
	t.Helper()
	text := make([]byte, size)
	_, err := io.ReadFull(file, text)
	Check(t, err)
	return string(text)
}

// AppendOver does `echo TEXT > PATH` without starting a process, which would inherit the test's open files.
func AppendOver(t testing.TB, path, text string) {
	t.Helper()
	file := Open(t, path, os.O_WRONLY)
	Write(t, file, text)
	Check(t, file.Close())
}

func WantSize(t *testing.T, what string, file *os.File, want int64) {
	t.Helper()
	if size := SizeOf(t, file); size != want {
		t.Errorf("%s has the size %d, want %d", what, size, want)
	}
}

// SendAll copies a file with sendfile.
func SendAll(to, from *os.File) error {
	for {
		n, err := unix.Sendfile(int(to.Fd()), int(from.Fd()), nil, 1<<20)
		if n <= 0 && !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
