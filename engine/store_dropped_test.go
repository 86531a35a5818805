package engine

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/datadir"
)

// sizeUnder returns the count of the files that match a pattern, and their size in whole blocks.
func sizeUnder(t *testing.T, pattern string) (count int, total int64) {
	paths, err := filepath.Glob(pattern)
	must(t, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		must(t, err)
		if !info.IsDir() {
			count++
			total += wholeBlocks(info.Size())
		}
	}
	return count, total
}

func TestDroppedLinesAreBoundedAndShared(t *testing.T) {
	r := newRig(t, nil)
	others, _, err := r.store.KeepDropped(1001, []byte("another user's"))
	must(t, err)
	var latest string
	for range 2 * maxDroppedFiles {
		latest, _, err = r.store.KeepDropped(1002, []byte("flood"))
		must(t, err)
	}
	count, _ := sizeUnder(t, filepath.Join(r.dir, datadir.DroppedPrefix+"*"))
	wantEqual(t, "the count of files", count, maxDroppedFiles)
	wantEqual(t, "the latest", string(r.readFile(latest)), "flood")

	for range 3 {
		_, kept, err := r.store.KeepDropped(1002, make([]byte, maxDroppedBytes))
		must(t, err)
		wantEqual(t, "what is kept of a huge line", kept, maxDroppedBytes/2)
	}
	if _, total := sizeUnder(t, filepath.Join(r.dir, datadir.DroppedPrefix+"*")); total > maxDroppedBytes {
		t.Errorf("the files take %d bytes", total)
	}
	wantEqual(t, "another user's line", string(r.readFile(others)), "another user's")
}

func TestDroppedLinesCostNoRecordUnderAQuota(t *testing.T) {
	const limit = 4 << 20
	lines := []byte(strings.Repeat(strings.Repeat("x", 999)+"\n", 20))
	// fill returns the offsets that three topics are left with. The first can be cut, and the others then fill the headroom.
	fill := func(drops bool) (bounds []int64) {
		dir := t.TempDir()
		for _, name := range []string{"cut", "kept", "small"} {
			store, err := Open(dir, Options{MaxBytes: limit})
			must(t, err)
			topic, err := store.CreateTopic(name)
			must(t, err)
			must(t, topic.Configure(config{"flush.ms": "1h"}))
			if name != "cut" {
				must(t, topic.Configure(config{"retention.ms": "-1"}))
			}
			p, err := topic.CreatePartition(0)
			must(t, err)
			for i := 0; i < 250 && err == nil; i++ {
				if drops && i%50 == 0 {
					_, _, _ = store.KeepDropped(0, bytes.Repeat([]byte("d"), 100<<10)) // It fails once there is no room.
				}
				_, _, err = p.AppendLines(lines)
			}
			if !errors.Is(err, syscall.ENOSPC) {
				must(t, err)
			}
			bounds = append(bounds, p.Start(), p.End())
			must(t, store.Close())
			count, _ := sizeUnder(t, filepath.Join(dir, datadir.DroppedPrefix+"*"))
			if drops && name == "cut" && count == 0 {
				t.Error("no line was kept beside a topic that has filled the quota")
			}
			_, top := sizeUnder(t, dir+"/*")
			if _, inner := sizeUnder(t, dir+"/*/*"); top+inner > limit {
				t.Errorf("after %s the directory takes %d bytes", name, top+inner)
			}
		}
		return bounds
	}
	wantSlice(t, "the offsets beside dropped lines", fill(true), fill(false))
}
