package engine_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
)

// These are the limits on the files of dropped lines, all together.
const (
	maxDroppedFiles = 100
	maxDroppedBytes = 16 << 20
)

// sizeUnder returns the count of the files that match a pattern, and their size in whole blocks.
func sizeUnder(t *testing.T, pattern string) (count int, total int64) {
	paths, err := filepath.Glob(pattern)
	Must(t, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		Must(t, err)
		if !info.IsDir() {
			count++
			total += (info.Size() + blockSize - 1) / blockSize * blockSize
		}
	}
	return count, total
}

func TestDroppedLinesAreBoundedAndShared(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	others, _, err := r.Store.KeepDropped(1001, []byte("another user's"))
	Must(t, err)
	var latest string
	for range 2 * maxDroppedFiles {
		latest, _, err = r.Store.KeepDropped(1002, []byte("flood"))
		Must(t, err)
	}
	count, _ := sizeUnder(t, filepath.Join(r.Dir, datadir.DroppedPrefix+"*"))
	WantEqual(t, "the count of files", count, maxDroppedFiles)
	WantEqual(t, "the latest", string(r.ReadFile(latest)), "flood")

	for range 3 {
		_, kept, err := r.Store.KeepDropped(1002, make([]byte, maxDroppedBytes))
		Must(t, err)
		WantEqual(t, "what is kept of a huge line", kept, maxDroppedBytes/2)
	}
	if _, total := sizeUnder(t, filepath.Join(r.Dir, datadir.DroppedPrefix+"*")); total > maxDroppedBytes {
		t.Errorf("the files take %d bytes", total)
	}
	WantEqual(t, "another user's line", string(r.ReadFile(others)), "another user's")
}

func TestDroppedLinesCostNoRecordUnderAQuota(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	lines := []byte(strings.Repeat(strings.Repeat("x", 999)+"\n", 20))
	// fill returns the offsets that three topics are left with. The first can be cut, and the others then fill the headroom.
	fill := func(drops bool) (bounds []int64) {
		dir := t.TempDir()
		for _, name := range []string{"cut", "kept", "small"} {
			store, err := engine.Open(dir, engine.Options{MaxBytes: limit})
			Must(t, err)
			topic, err := store.CreateTopic(name)
			Must(t, err)
			Must(t, topic.Configure(Config{"flush.ms": "1h"}))
			if name != "cut" {
				Must(t, topic.Configure(Config{"retention.ms": "-1"}))
			}
			p, err := topic.CreatePartition(0)
			Must(t, err)
			for i := 0; i < 250 && err == nil; i++ {
				if drops && i%50 == 0 {
					_, _, _ = store.KeepDropped(0, bytes.Repeat([]byte("d"), 100<<10)) // It fails once there is no room.
				}
				_, _, err = p.AppendLines(lines)
			}
			if !errors.Is(err, syscall.ENOSPC) {
				Must(t, err)
			}
			bounds = append(bounds, p.Start(), p.End())
			Must(t, store.Close())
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
	WantSlice(t, "the offsets beside dropped lines", fill(true), fill(false))
}
