package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// batches returns what a copy is fed, from an offset on.
func (r *rig) batches(from int64) []byte {
	r.t.Helper()
	stream, err := view.NewStream(r.p, "batches", record.Offsets(from, r.p.End()))
	must(r.t, err)
	defer stream.Close()
	var all []byte
	for buf := make([]byte, 1<<16); ; {
		n, err := stream.Read(r.t.Context(), buf)
		if all = append(all, buf[:n]...); errors.Is(err, io.EOF) {
			return all
		}
		must(r.t, err)
	}
}

func (r *rig) copyIn(raw []byte) {
	r.t.Helper()
	size, _, err := r.p.AppendReplica(raw)
	must(r.t, err)
	wantEqual(r.t, "bytes dealt with", size, len(raw))
}

// nowAndAfterRestarts checks the store as it is, after a kill, and after a clean stop.
func (r *rig) nowAndAfterRestarts(check func()) {
	r.t.Helper()
	check()
	for _, stop := range []func(){r.kill, r.stop} {
		stop()
		r.start()
		check()
		wantEqual(r.t, "reports", r.takeReports(), "")
	}
	r.stop()
	wantEqual(r.t, "damage", r.problems(), "")
}

func (r *rig) wantBounds(start, end int64) {
	r.t.Helper()
	wantEqual(r.t, "start and end", [2]int64{r.p.Start(), r.p.End()}, [2]int64{start, end})
}

func TestCopyOfEachGoldenCase(t *testing.T) {
	eachGoldenCase(t, func(t *testing.T, b brokerRig) {
		b.reopen(Options{ReadOnly: true})
		start, end := b.p.Start(), b.p.End()
		b.reopen(Options{ReadOnly: true, ReadUncommitted: true})
		all, r := b.batches(start), newRig(t, config{"segment.bytes": "8192"})
		first, _ := record.Split(all)
		must(t, r.p.StartAt(min(start, first.FirstOffset())))

		cut := all[:len(all)/2]
		whole := 0
		for b, ok := record.Split(cut); ok; b, ok = record.Split(cut[whole:]) {
			whole += len(b)
		}
		size, _, err := r.p.AppendReplica(cut)
		wantEqual(t, "bytes dealt with", size, whole)
		wantEqual(t, "a cut inside a batch is refused", errors.Is(err, syscall.EINVAL), whole < len(cut))
		r.kill()
		r.start()
		r.copyIn(b.batches(max(start, r.p.LogEnd())))
		r.copyIn(all)
		must(t, r.p.StartAt(start))
		r.nowAndAfterRestarts(func() {
			r.wantBounds(start, end)
			wantEqual(t, "the log's end", r.p.LogEnd(), b.p.LogEnd())
			brokerRig{rig: r}.wantRecords(b.committed(), 211)
		})
		r.startWith(Options{ReadUncommitted: true})
		wantEqual(t, "the batches are the same", bytes.Equal(r.batches(start), all), true)
	})
}

// threeBatches has the offsets 0 to 3, 4 to 7 and 8 to 11.
func threeBatches(t *testing.T) *rig {
	r := newRig(t, nil)
	for from := int64(0); from < 12; from += 4 {
		_, _, err := r.p.AppendLines([]byte(numbered(from, from+4)))
		must(t, err)
	}
	return r
}

func TestCopyRefusesToDiverge(t *testing.T) {
	r := newRig(t, nil)
	r.fill(6)
	_, count, err := r.p.AppendReplica(threeBatches(t).batches(0))
	wantError(t, err, syscall.EINVAL)
	wantEqual(t, "batches dealt with", count, 1)
	r.nowAndAfterRestarts(func() { r.wantText(0, record.NoEnd, numbered(0, 6)) })
}

func TestStartAtInsideABatch(t *testing.T) {
	r := newRig(t, nil)
	must(t, r.p.StartAt(4))
	r.copyIn(threeBatches(t).batches(6))
	must(t, r.p.StartAt(6))
	r.nowAndAfterRestarts(func() {
		r.wantBounds(6, 12)
		r.wantText(6, record.NoEnd, numbered(6, 12))
	})
}

func TestStartAtPastTheEnd(t *testing.T) {
	for _, offset := range []int64{50, 1 << 40} {
		for _, open := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d, open transaction %t", offset, open), func(t *testing.T) {
				r := newRig(t, nil)
				if r.fill(2); open {
					r.transact(7, false, "never", "committed")
				}
				follower, err := view.NewRecordReader(r.p, record.Offsets(2, record.NoEnd))
				must(t, err)
				wantError(t, r.p.StartAt(record.NoEnd), syscall.EINVAL)
				must(t, r.p.StartAt(offset))
				r.fill(2)
				_, err = follower.Next(t.Context())
				wantError(t, err, syscall.ESTALE)
				follower.Close()
				r.nowAndAfterRestarts(func() {
					r.wantBounds(offset, offset+2)
					r.wantText(offset, record.NoEnd, numbered(offset, offset+2))
					wantSlice(t, "segments", r.bases(), []int64{offset})
				})
			})
		}
	}
}

func TestStartAtInsideAnOpenTransactionKeepsItOpen(t *testing.T) {
	r := newRig(t, nil)
	r.transact(7, false, "a", "1")
	r.transact(7, false, "b", "2")
	must(t, r.p.StartAt(1))
	r.nowAndAfterRestarts(func() { r.wantBounds(1, 1) })
	r.start()
	r.transact(7, true, "\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00")
	r.wantText(1, record.NoEnd, "2\n")
}

func TestReplicasAndOtherStoresDoNotMix(t *testing.T) {
	r := newRig(t, nil)
	wantError(t, r.store.SetOrigin("cluster"), syscall.EINVAL)
	r.stop()
	_, err := Open(r.dir, Options{Replica: true})
	wantError(t, err, syscall.EINVAL)
	r.start()
	r.stop()

	r.dir = filepath.Join(r.root, "replica")
	r.openStoreWith(Options{Replica: true})
	must(t, r.store.SetOrigin("cluster"))
	r.stop()
	_, err = Open(r.dir, Options{})
	wantError(t, err, syscall.EINVAL)
	for _, opts := range []Options{{Replica: true}, {ReadOnly: true}} {
		r.openStoreWith(opts)
		wantEqual(t, "the origin", r.store.Origin(), "cluster")
		r.stop()
	}
}

func TestCopySkipsOnlyRecordsThatItHas(t *testing.T) {
	r := newRig(t, nil)
	r.fill(5)
	_, _, err := r.p.AppendLines([]byte("mine\nmine\nmine\n"))
	must(t, err)
	_, count, err := r.p.AppendReplica(threeBatches(t).batches(0))
	wantError(t, err, syscall.EINVAL)
	wantEqual(t, "batches dealt with", count, 1)
	r.wantBounds(0, 8)
}

func TestCopyNeverDeletesAnAppendThatRacesIt(t *testing.T) {
	later := threeBatches(t).batches(8)
	r := newRig(t, nil)
	for number := 1; number < sized(200, 50); number++ {
		var err error
		r.p, err = r.topic.CreatePartition(number)
		must(t, err)
		appended := make(chan error)
		go func() { _, err := r.p.Append(record.Record{Value: []byte("mine")}); appended <- err }()
		if number%2 == 0 {
			runtime.Gosched()
		}
		_, _, err = r.p.AppendCopy(later)
		must(t, errors.Join(err, <-appended))
		if r.p.Start() == 0 {
			r.wantText(0, record.NoEnd, "mine\n"+numbered(8, 12))
		} else {
			r.wantText(8, record.NoEnd, numbered(8, 12)+"mine\n")
		}
	}
}

func TestOpenTransactionRefusesTheAppendsThatItWouldHide(t *testing.T) {
	r := newRig(t, nil)
	r.transact(7, false, "never", "committed")
	_, appendErr := r.p.Append(record.Record{})
	_, _, linesErr := r.p.AppendLines([]byte("mine\n"))
	_, _, batchesErr := r.p.AppendBatches(threeBatches(t).batches(0))
	for _, err := range []error{appendErr, linesErr, batchesErr, r.p.CheckAppend(record.Record{})} {
		wantError(t, err, syscall.EBUSY)
	}
	must(t, r.p.AbortTransactions())
	r.fill(1)
	r.nowAndAfterRestarts(func() { r.wantText(0, record.NoEnd, numbered(2, 3)) })
}
