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

// calendar keeps a step of the wall clock from ageing records. It notes each step in a file, so that
// a later process of the same boot knows of it too.
type calendar struct {
	store    *Resources
	lastLook atomic.Int64 // the wall time at which the clock was last compared with the uptime

	mu      sync.Mutex // guards the fields below, and the file
	steps   clock.Steps
	unsaved bool
}

// ages tells how old dates are at one moment. It is a plain value.
type ages struct {
	now   int64
	steps clock.Steps
}

// of returns the milliseconds since a date, less what the clock has skipped.
func (a ages) of(date int64) int64 { return a.now - date - a.steps.SkippedSince(date) }

// LoadCalendar reads what earlier processes have noted of the clock. It comes before any partition loads.
func (r *Resources) LoadCalendar() error {
	disk := r.ForSegments.Disk
	err := datadir.ReadEnvelope(disk, filepath.Join(r.dataDir, datadir.ClockFile), &r.calendar.steps)
	if err != nil && !datadir.IsLost(err) {
		return err
	}
	// Every release makes the reserve once it has opened a directory, and a snapshot has none.
	_, noReserve := disk.Stat(filepath.Join(r.dataDir, datadir.ReserveFile))
	r.usedWithoutArrivals = errors.Is(err, fs.ErrNotExist) && noReserve == nil && !r.ForSegments.FromBroker
	return nil
}

// SaveCalendar notes how the clock is set. It comes once the partitions have loaded.
func (r *Resources) SaveCalendar() { r.calendar.ages() }

// ages looks at the clock.
func (c *calendar) ages() ages {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.store.ForSegments.Clock.Now().UnixMilli()
	c.lastLook.Store(now)
	steps, changed := c.steps.Observe(now, c.store.ForSegments.Clock.Uptime())
	c.steps, c.unsaved = steps, c.unsaved || changed
	if c.unsaved && !c.store.ForSegments.ReadOnly && !c.store.closed.Load() {
		err := c.save()
		if err != nil && changed {
			c.store.ReportAt("", fmt.Errorf("cannot note how the clock is set, and will try again; no record is lost: %w", err))
		}
		c.unsaved = err != nil
	}
	return ages{now, steps}
}

func (c *calendar) save() error {
	path := filepath.Join(c.store.dataDir, datadir.ClockFile)
	return c.store.Reserve.Spend(func() error {
		return vfs.Replace(c.store.ForSegments.Disk, path, path+".tmp", datadir.Envelope(c.steps, 0))
	})
}

// notice is told the time before each append, so that no record is dated by a setting of the clock that
// goes unnoted. It looks at the uptime once a second at most.
func (c *calendar) notice(now time.Time) {
	if now.Sub(time.UnixMilli(c.lastLook.Load())).Abs() >= time.Second {
		c.ages()
	}
}
