package index

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Index {
	x := New(vfs.OS{}, pool.New(1), path, Layout{8, 4})
	t.Cleanup(x.Close)
	return x
}

func entry(i int) Entry { return Entry{1<<40 + 10*int64(i), 1<<31 + 10*int64(i)} }

func fill(x *Index, count int) {
	for range count {
		x.Append(entry(x.Digest().Entries))
	}
}

// wantEntries searches at and just below every entry, and past the last.
func wantEntries(t *testing.T, x *Index, count int) {
	t.Helper()
	for i := range count + 1 {
		want := Split{HasBelow: i > 0, HasFrom: i < count}
		if want.HasBelow {
			want.Below = entry(i - 1)
		}
		if want.HasFrom {
			want.From = entry(i)
		}
		for column := range 2 {
			for _, value := range []int64{entry(i)[column] - 9, entry(i)[column]} {
				if got, err := x.Search(column, value); got != want || err != nil {
					t.Fatalf("Search(%d, %d) = %v, %v; want %v", column, value, got, err, want)
				}
			}
		}
	}
}

func TestSearchSpansFileAndMemory(t *testing.T) {
	x := open(t, filepath.Join(t.TempDir(), "x"))
	for count := range 12 {
		wantEntries(t, x, count)
		if fill(x, 1); count%3 == 2 {
			must(t, x.Flush())
		}
	}
	x.Close()
	if _, err := x.Search(0, 0); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a search after Close gives %v", err)
	}
}

func TestFileIsBigEndianWithNoPadding(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x")
	x := open(t, path)
	x.Append(Entry{0x0102030405060708, 0x090a0b0c})
	must(t, x.Sync())
	got, err := os.ReadFile(path)
	must(t, err)
	if want := []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}; !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestLoad(t *testing.T) {
	for name, c := range map[string]struct {
		edit  func([]byte) []byte
		sound bool
	}{
		"unchanged": {func(b []byte) []byte { return b }, true},
		"zero tail": {func(b []byte) []byte { return append(b, make([]byte, 100)...) }, true},
		"short":     {func(b []byte) []byte { return b[:len(b)-1] }, false},
		"changed":   {func(b []byte) []byte { b[20]++; return b }, false},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "x")
			saved := open(t, path)
			fill(saved, 5)
			must(t, saved.Sync())
			data, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, c.edit(data), 0o600))

			x := open(t, path)
			if err := x.Load(saved.Digest(), true); (err == nil) != c.sound {
				t.Fatalf("Load gives %v", err)
			} else if err != nil {
				return
			}
			fill(x, 1)
			must(t, x.Flush())
			wantEntries(t, x, 6)
			must(t, open(t, path).Load(x.Digest(), false))
			if info, err := os.Stat(path); err != nil || info.Size() != 6*12 {
				t.Errorf("the file is not six entries long: %v, %v", info, err)
			}
		})
	}
}

func TestEntriesOutliveAFailedFlush(t *testing.T) {
	path := filepath.Join(t.TempDir(), "later", "x")
	x := open(t, path)
	fill(x, 3)
	if err := x.Flush(); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a flush into a missing directory gives %v", err)
	}
	wantEntries(t, x, 3)
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	must(t, x.Sync())
	must(t, open(t, path).Load(x.Digest(), false))
}

func TestFileCutUnderItsMappingIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x")
	x := open(t, path)
	fill(x, 3)
	must(t, x.Flush())
	wantEntries(t, x, 3)
	must(t, os.Truncate(path, 0))
	if got, err := x.Search(0, 0); err == nil {
		t.Errorf("the search gives %v and no error", got)
	}
}
