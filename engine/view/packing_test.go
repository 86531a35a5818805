package view_test

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

var everything = record.Offsets(0, record.NoEnd)

func openView(t *testing.T, p *partition.Partition, format string) (*view.View, *view.Reader) {
	t.Helper()
	v, err := view.New(t.Context(), p, format, everything)
	Must(t, err)
	reader, err := v.Open()
	Must(t, err)
	t.Cleanup(reader.Close)
	return v, reader
}

func wantBytes(t *testing.T, reader *view.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	Must(t, ErrorOf(reader.ReadAt(t.Context(), got, 0)))
	WantEqual(t, "the view", string(got), want)
}

func TestPackingFreesItsSpaceUnderAnOpenFile(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(100)
	v, reader := openView(t, r.Partition, "text")
	r.PackAll()
	WantSlice(t, "files kept for readers", r.Files(datadir.DeletedSuffix), nil)
	WantEqual(t, "the view is still the name's", v.Shows(t.Context(), everything), true)
	wantBytes(t, reader, Numbered(0, 100))
}

func TestAnOpenFileOfBatchesKeepsThemUntilTheirRecordsAreDeleted(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	r.Fill(100)
	loose := string(r.Batches(0))
	v, reader := openView(t, r.Partition, "batches")
	r.PackAll()
	r.Clock.Advance(time.Hour)
	WantEqual(t, "the view is still the name's", v.Shows(t.Context(), everything), false)
	wantBytes(t, reader, loose)

	saved := v.Saved()
	r.TakeOver()
	v, err := view.Restore(r.Partition, saved)
	Must(t, err)
	reader, err = v.Open()
	Must(t, err)
	defer reader.Close()
	r.Handover.Resumed()
	r.Clock.Advance(time.Hour)
	wantBytes(t, reader, loose)

	Must(t, r.Partition.DeleteBefore(100))
	r.Clock.Advance(time.Minute)
	WantSlice(t, "files kept for readers", r.Files(datadir.DeletedSuffix), nil)
}

func TestAStreamOfBatchesRepeatsNoRecordIfItsSegmentIsFreedForRoom(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(3000)
	stream, err := view.NewStream(r.Partition, "batches", everything)
	Must(t, err)
	defer stream.Close()
	Must(t, ErrorOf(stream.Read(t.Context(), make([]byte, 10*NumberedBatchSize))))
	r.PackAll()
	r.Partition.Set().FreeEarly()
	for range 2 {
		WantError(t, ErrorOf(stream.Read(t.Context(), make([]byte, 1))), syscall.ESTALE)
	}
}

func TestAStreamGoesOnInTheMiddleOfAPackedRecord(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	large := strings.Repeat("0123456789", 50_000) + "\n"
	_, _, err := r.Partition.AppendLines([]byte(large))
	Must(t, err)
	r.Fill(2000)
	want := Numbered(0, 1) + large + Numbered(2, 2002)
	stream, err := view.NewStream(r.Partition, "text", record.Offsets(0, 2002))
	Must(t, err)
	defer stream.Close()
	got := make([]byte, len(want))
	Must(t, ErrorOf(stream.Read(t.Context(), got[:1000])))
	r.Partition.Set().Shared.Readers.Clear()
	r.PackAll()
	WantEqual(t, "packings", r.Partition.Set().Packings(), 1)
	Must(t, ErrorOf(stream.Read(t.Context(), got[1000:])))
	WantEqual(t, "the stream", string(got), want)
}

// withReadOnlyStore makes a log of three segments, and opens it in a read-only store too.
func withReadOnlyStore(t *testing.T, disk vfs.FS) (*Rig, *partition.Partition) {
	t.Helper()
	r := NewRigIn(t, t.TempDir(), engine.Options{FS: disk}, nil)
	for range 3 {
		Must(t, r.Partition.Roll())
		r.Fill(100)
	}
	r.Stop() // With all summaries saved, the other store opens no log until it reads.
	r.StartWith(engine.Options{FS: disk})
	report := func(_ string, err error) { t.Errorf("the read-only store reported: %v", err) }
	other, err := engine.Open(r.Dir, engine.Options{ReadOnly: true, FS: disk, Report: report})
	Must(t, err)
	t.Cleanup(func() { Must(t, other.Close()) })
	p, err := other.Topics()[0].Partition(t.Context(), 0)
	Must(t, err)
	return r, p
}

func TestAReadOnlyStoreGivesNewReadersThePackedBatches(t *testing.T) {
	t.Parallel()
	r, p := withReadOnlyStore(t, vfs.OS{})
	old, err := view.New(t.Context(), p, "batches", everything)
	Must(t, err)
	oldFirst, _, err := view.OfSegment(t.Context(), p, "batches", 0, nil)
	Must(t, err)
	r.PackAll()
	first, _, err := view.OfSegment(t.Context(), p, "batches", 0, oldFirst)
	Must(t, err)
	WantEqual(t, "the segment's view is new", first != oldFirst, true)
	_, reader := openView(t, p, "batches")
	wantBytes(t, reader, string(r.Batches(0)))
	WantEqual(t, "the old view is used again", old.Shows(t.Context(), everything), false)
}

func TestAReadOnlyStoreDropsItsViewOfBatchesOnceThoseArePacked(t *testing.T) {
	t.Parallel()
	r, p := withReadOnlyStore(t, vfs.OS{})
	old, _ := openView(t, p, "batches")
	r.PackAll()
	WantEqual(t, "the old view is used again", old.Shows(t.Context(), everything), false)
}

// inodeReusingFS gives all files one inode number, so that only their times of birth tell them apart.
type inodeReusingFS struct{ vfs.OS }

func (d inodeReusingFS) Stat(path string) (fs.FileInfo, error) {
	info, err := d.OS.Stat(path)
	if err == nil {
		info.Sys().(*syscall.Stat_t).Ino = 1
	}
	return info, err
}

func (d inodeReusingFS) Born(path string) (int64, error) {
	info, err := d.OS.Stat(path)
	if err != nil {
		return 0, err
	}
	born, err := d.OS.Born(path)
	return born + int64(info.Sys().(*syscall.Stat_t).Ino), err // The clock is too coarse by itself.
}

func TestAReadOnlyStoreKnowsAPackedCopyThatHasTheOldInodeNumber(t *testing.T) {
	t.Parallel()
	r, p := withReadOnlyStore(t, inodeReusingFS{})
	p.Set().Active().Release() // A store with many segments cannot keep all of them open.
	r.PackAll()
	_, reader := openView(t, p, "text")
	wantBytes(t, reader, Numbered(0, 300))
}

func TestAReadOnlyStoreFollowsItsOwnersPacking(t *testing.T) {
	t.Parallel()
	r, p := withReadOnlyStore(t, vfs.OS{})
	before, err := view.SegmentIDs(p, "text", 0)
	Must(t, err)
	_, reader := openView(t, p, "text")

	r.Fill(100)
	r.PackAll()
	wantBytes(t, reader, Numbered(0, 300))
	after, err := view.SegmentIDs(p, "text", 0)
	Must(t, err)
	WantSlice(t, "the segments' identities", after, before)
}

func TestReadsThatRaceWithPackingNeverFail(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "20000"})
	const count = 8000
	r.Fill(count)
	want := Numbered(0, count)
	lineSize := len(want) / count
	_, reader := openView(t, r.Partition, "text")
	// Each reader stays in the segment that is being packed.
	var packing atomic.Int64
	var group errgroup.Group
	race := func(read func(offset int64, dst []byte) error) {
		group.Go(func() error {
			got := make([]byte, 50*lineSize)
			random := rand.New(rand.NewPCG(1, 0))
			for base := packing.Load(); base >= 0; base = packing.Load() {
				offset := min(base+random.Int64N(200), count-50)
				if err := read(offset, got); err != nil && !errors.Is(err, io.EOF) {
					return err
				}
				if !strings.HasPrefix(want[offset*int64(lineSize):], string(got)) {
					return errors.New("wrong bytes")
				}
			}
			return nil
		})
	}
	race(func(offset int64, dst []byte) error {
		return ErrorOf(reader.ReadAt(t.Context(), dst, offset*int64(lineSize)))
	})
	race(func(offset int64, dst []byte) error {
		text, err := r.Text(offset, offset+50)
		copy(dst, text)
		return err
	})
	race(func(offset int64, dst []byte) error {
		stream, err := view.NewStream(r.Partition, "text", record.Offsets(offset, record.NoEnd))
		if err != nil {
			return err
		}
		defer stream.Close()
		var n int
		for ; err == nil && len(dst) > 0; dst = dst[n:] {
			n, err = stream.Read(t.Context(), dst)
		}
		return err
	})
	race(func(offset int64, dst []byte) error {
		dst = dst[:0]
		return r.Partition.Set().Walk(t.Context(), offset, offset+50, func(rec *record.Record) bool {
			dst = append(append(dst, rec.Value...), '\n')
			return true
		})
	})
	for _, compression := range []string{"producer", "zstd"} {
		Must(t, r.Topic.Configure(Config{"compression.type": compression}))
		for _, base := range r.Bases() {
			packing.Store(base)
			Must(t, ErrorOf(r.Partition.Pack(t.Context(), base)))
		}
	}
	packing.Store(-1)
	Must(t, group.Wait())
	WantEqual(t, "packings", r.Partition.Set().Packings(), 80)
}
