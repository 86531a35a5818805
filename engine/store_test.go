package engine

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestOneStoreOwnsADirectory(t *testing.T) {
	r := newRig(t, nil)
	r.fill(1)
	_, err := Open(r.dir, Options{})
	wantError(t, err, syscall.EBUSY)
	r.stop()
	_, err = r.p.Append(record.Record{})
	wantError(t, err, syscall.EIO)
	r.start()
	r.wantText(0, record.NoEnd, numbered(0, 1))
}

func TestUnknownFormatVersionIsRefused(t *testing.T) {
	r := newRig(t, nil)
	r.stop()
	path := filepath.Join(r.dir, datadir.VersionFile)
	wantEqual(t, "the version", string(r.readFile(path)), "1\n")
	must(t, os.WriteFile(path, []byte("2\n"), 0o600))
	_, err := Open(r.dir, Options{})
	wantError(t, err, syscall.EINVAL)
	wantEqual(t, "the version afterwards", string(r.readFile(path)), "2\n")
}

func TestForeignDirectoryIsRefusedUntouched(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "events-0"), 0o700))
	_, err := Open(dir, Options{})
	wantError(t, err, syscall.EINVAL)
	entries, err := os.ReadDir(dir)
	must(t, err)
	wantEqual(t, "entries", len(entries), 1)
}

func TestOnlyEmptyThingsAreRemoved(t *testing.T) {
	r := newRig(t, nil)
	r.fill(1)
	empty, err := r.topic.CreatePartition(1)
	must(t, err)
	wantError(t, r.topic.RemovePartition(0), syscall.ENOTEMPTY)
	wantError(t, r.store.RemoveTopic("events"), syscall.ENOTEMPTY)
	must(t, r.topic.RemovePartition(1))
	_, err = empty.Append(record.Record{})
	wantError(t, err, syscall.ESTALE)
	r.kill()
	r.start()
	wantSlice(t, "partitions", r.topic.Partitions(), []int{0})
}

func TestRefusedRemovalWaitsForNoSync(t *testing.T) {
	r := newRig(t, nil)
	r.fill(1)
	r.p.upkeep.mu.Lock()
	defer r.p.upkeep.mu.Unlock()
	refusal := make(chan error, 1)
	go func() { refusal <- r.topic.RemovePartition(0) }()
	select {
	case err := <-refusal:
		wantError(t, err, syscall.ENOTEMPTY)
	case <-time.After(time.Minute):
		t.Fatal("the refusal waits for the disk")
	}
}
