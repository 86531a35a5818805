package engine

import (
	"fmt"

	"topicfs/index"
	"topicfs/internal/datadir"
	"topicfs/internal/record"
)

// indexCheck compares the entries of Kafka's two indexes with the batches, as one goroutine
// reads through the log. The zero value checks nothing. In a broker's files, the offset in
// an entry can belong to a later batch than the one at its position.
type indexCheck struct {
	seg            *segment
	offsets, times []index.Entry
	latest         int64
	problem        error
}

func (v *Verifier) newIndexCheck(seg *segment) indexCheck {
	c := indexCheck{seg: seg, latest: record.NoTimestamp}
	var saved summary
	ours := datadir.ReadEnvelope(v.FS, seg.path(datadir.SummarySuffix), &saved) == nil && saved.Version == summaryVersion
	for _, file := range saved.derivedFiles() {
		x := seg.newIndex(file.suffix, file.layout)
		err := x.Load(file.digest, false)
		x.Close()
		if _, absent := v.FS.Stat(seg.path(file.suffix)); err != nil && absent != nil {
			v.Found(fmt.Errorf("%s is missing; a mount rebuilds it on first use", seg.path(file.suffix)), false)
		} else if err != nil {
			c.problem = err
		}
	}
	// In an index that topicfs wrote, entries past the summary's count are never used.
	_, notOurs := v.FS.Stat(seg.home.path(datadir.StateFile))
	read := func(suffix string, layout index.Layout, vouched index.Extent) []index.Entry {
		entries, _ := index.ReadAll(v.FS, seg.path(suffix), layout)
		if ours || notOurs == nil && !seg.sealed.Load() {
			return entries[:min(len(entries), vouched.Entries)]
		}
		return entries
	}
	c.offsets, c.times = read(datadir.OffsetsSuffix, offsetLayout, saved.Offsets), read(datadir.TimesSuffix, timeLayout, saved.Times)
	return c
}

func (c *indexCheck) batch(position int64, b record.Batch) {
	if c.seg == nil {
		return
	}
	last := b.LastOffset() - c.seg.base
	if len(c.offsets) > 0 && c.offsets[0][1] <= position {
		e := c.offsets[0]
		c.offsets = c.offsets[1:]
		if e[1] != position || e[0] < b.FirstOffset()-c.seg.base || c.seg.base+e[0] >= c.seg.end.Offset && c.seg.sealed.Load() ||
			len(c.offsets) > 0 && c.offsets[0][0] <= e[0] {
			c.fail(datadir.OffsetsSuffix, e)
		}
	}
	c.latest = max(c.latest, b.MaxTimestamp())
	for ; len(c.times) > 0 && c.times[0][1] <= last; c.times = c.times[1:] {
		if c.times[0][0] != c.latest {
			c.fail(datadir.TimesSuffix, c.times[0])
		}
	}
}

func (c *indexCheck) fail(suffix string, e index.Entry) {
	if c.problem == nil {
		c.problem = fmt.Errorf("%s has the entry (%d, %d), which does not fit the log", c.seg.path(suffix), e[0], e[1])
	}
}

func (c *indexCheck) finish() error {
	if c.seg == nil {
		return nil
	}
	// Entries that are left over are wrong, unless a live broker has appended to the log since.
	if info, err := c.seg.home.fs.Stat(c.seg.logPath()); err == nil && info.Size() <= c.seg.end.Position {
		if len(c.offsets) > 0 {
			c.fail(datadir.OffsetsSuffix, c.offsets[0])
		}
		if len(c.times) > 0 {
			c.fail(datadir.TimesSuffix, c.times[0])
		}
	}
	return c.problem
}
