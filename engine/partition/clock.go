package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/vfs"
)

// clockWatch notices when the wall clock is set, by comparing it with the uptime. Without that, a jump
// forward would make records look old, and retention would delete them. It saves each jump in a file,
// so that a later process of the same boot knows of it too.
type clockWatch struct {
	store *Resources
	clock clock.Clock
	path  string

	lastLook atomic.Int64 // the wall time at which the clock was last compared with the uptime

	mu      sync.Mutex // guards the fields below, and the file
	steps   clock.Steps
	unsaved bool
}

// moment is a reading of the wall clock, with the jumps that the clock had made by then.
type moment struct {
	millis int64
	steps  clock.Steps
}

// since returns the milliseconds that have really passed since a timestamp, without the clock's jumps forward.
func (m moment) since(timestamp int64) int64 {
	return m.millis - timestamp - m.steps.SkippedSince(timestamp)
}

// LoadClock reads the jumps of the wall clock that earlier processes have saved. Call it before any partition loads.
func (r *Resources) LoadClock() error {
	disk := r.ForSegments.Disk
	err := datadir.ReadEnvelope(disk, r.clockWatch.path, &r.clockWatch.steps)
	if err != nil && !datadir.IsLost(err) {
		return err
	}
	// The clock file came in the same release as arrivals. A snapshot lacks it too, but also lacks the
	// reserve file, which every release makes when it opens a directory.
	_, noReserve := disk.Stat(filepath.Join(r.dataDir, datadir.ReserveFile))
	r.PredatesArrivals = errors.Is(err, fs.ErrNotExist) && noReserve == nil && !r.ForSegments.FromBroker
	return nil
}

// SaveClock saves how the wall clock is set, so that a later jump can be told. Call it once the partitions have loaded.
func (r *Resources) SaveClock() { r.clockWatch.now() }

// now reads the wall clock, and saves any jump that it has made since the last reading.
func (w *clockWatch) now() moment {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.clock.Now().UnixMilli()
	w.lastLook.Store(now)
	steps, changed := w.steps.Observe(now, w.clock.Uptime())
	w.steps = steps
	w.unsaved = w.unsaved || changed
	if w.unsaved && !w.store.ForSegments.ReadOnly && !w.store.IsClosed() {
		err := w.store.Reserve.Spend(func() error {
			return vfs.Replace(w.store.ForSegments.Disk, w.path, w.path+".tmp", datadir.Envelope(steps, 0))
		})
		if err != nil && changed {
			w.store.ReportAt("", fmt.Errorf("cannot note how the clock is set, and will try again; no record is lost: %w", err))
		}
		w.unsaved = err != nil
	}
	return moment{now, steps}
}

// checkForJump runs before each append, so that a jump of the clock is saved before any record is dated
// by it. To be cheap, it does nothing while the clock is within a second of its last reading.
func (w *clockWatch) checkForJump() {
	if w.clock.Now().Sub(time.UnixMilli(w.lastLook.Load())).Abs() >= time.Second {
		w.now()
	}
}
