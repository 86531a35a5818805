package engine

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
	*resources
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

// load reads what earlier processes have noted, and reports whether there is such a file.
func (c *calendar) load() (found bool, _ error) {
	err := datadir.ReadEnvelope(c.disk, filepath.Join(c.dataDir, datadir.ClockFile), &c.steps)
	if err != nil && !datadir.IsLost(err) {
		return false, err
	}
	return !errors.Is(err, fs.ErrNotExist), nil
}

// ages looks at the clock.
func (c *calendar) ages() ages {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock.Now().UnixMilli()
	c.lastLook.Store(now)
	steps, changed := c.steps.Observe(now, c.clock.Uptime())
	c.steps, c.unsaved = steps, c.unsaved || changed
	if c.unsaved && !c.readOnly && !c.closed.Load() {
		err := c.save()
		if err != nil && changed {
			c.reportAt("", fmt.Errorf("cannot note how the clock is set, and will try again; no record is lost: %w", err))
		}
		c.unsaved = err != nil
	}
	return ages{now, steps}
}

func (c *calendar) save() error {
	path := filepath.Join(c.dataDir, datadir.ClockFile)
	return c.reserve.Spend(func() error { return vfs.Replace(c.disk, path, path+".tmp", datadir.Envelope(c.steps, 0)) })
}

// notice is told the time before each append, so that no record is dated by a setting of the clock that
// goes unnoted. It looks at the uptime once a second at most.
func (c *calendar) notice(now time.Time) {
	if now.Sub(time.UnixMilli(c.lastLook.Load())).Abs() >= time.Second {
		c.ages()
	}
}
