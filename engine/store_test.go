package engine_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestReplicasAndOtherStoresDoNotMix(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	WantError(t, r.Store.SetOrigin("cluster"), syscall.EINVAL)
	r.Stop()
	_, err := engine.Open(r.Dir, engine.Options{Replica: true})
	WantError(t, err, syscall.EINVAL)
	r.Start()
	r.Stop()

	r.Dir = filepath.Join(r.Root, "replica")
	r.OpenStore(engine.Options{Replica: true})
	Must(t, r.Store.SetOrigin("cluster"))
	r.Stop()
	_, err = engine.Open(r.Dir, engine.Options{})
	WantError(t, err, syscall.EINVAL)
	for _, opts := range []engine.Options{{Replica: true}, {ReadOnly: true}} {
		r.OpenStore(opts)
		WantEqual(t, "the origin", r.Store.Origin(), "cluster")
		r.Stop()
	}
}

func TestOneStoreOwnsADirectory(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	_, err := engine.Open(r.Dir, engine.Options{})
	WantError(t, err, syscall.EBUSY)
	r.Stop()
	_, err = r.Partition.Append(record.Record{})
	WantError(t, err, syscall.EIO)
	r.Start()
	r.WantText(0, record.NoEnd, Numbered(0, 1))
}

func TestUnknownFormatVersionIsRefused(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Stop()
	path := filepath.Join(r.Dir, datadir.VersionFile)
	WantEqual(t, "the version", string(r.ReadFile(path)), "1\n")
	Must(t, os.WriteFile(path, []byte("3\n"), 0o600))
	_, err := engine.Open(r.Dir, engine.Options{})
	WantError(t, err, syscall.EINVAL)
	WantEqual(t, "the version afterwards", string(r.ReadFile(path)), "3\n")
}

func TestForeignDirectoryIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	Must(t, os.Mkdir(filepath.Join(dir, "events-0"), 0o700))
	_, err := engine.Open(dir, engine.Options{})
	WantError(t, err, syscall.EINVAL)
	entries, err := os.ReadDir(dir)
	Must(t, err)
	WantEqual(t, "entries", len(entries), 1)
}

func TestOnlyEmptyThingsAreRemoved(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	empty, err := r.Topic.CreatePartition(1)
	Must(t, err)
	WantError(t, r.Topic.RemovePartition(0), syscall.ENOTEMPTY)
	WantError(t, r.Store.RemoveTopic("events"), syscall.ENOTEMPTY)
	Must(t, r.Topic.RemovePartition(1))
	_, err = empty.Append(record.Record{})
	WantError(t, err, syscall.ESTALE)
	r.Kill()
	r.Start()
	WantSlice(t, "partitions", r.Topic.Partitions(), []int{0})
}

func TestRefusedRemovalWaitsForNoSync(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	r.WhileSavingASummary(func() {
		refusal := make(chan error, 1)
		go func() { refusal <- r.Topic.RemovePartition(0) }()
		select {
		case err := <-refusal:
			WantError(t, err, syscall.ENOTEMPTY)
		case <-time.After(time.Minute):
			t.Fatal("the refusal waits for the disk")
		}
	})
}
