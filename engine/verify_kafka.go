package engine

import (
	"encoding/binary"
	"fmt"
	"slices"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// The files checked here are in Kafka's formats. They hold no records, but a broker relies on them.

func (v *Verifier) verifyCheckpoint(path string) {
	if _, err := datadir.ReadCheckpoint(v.FS, path); err != nil {
		v.reportDamage(fmt.Errorf("%w; a mount ignores it", err))
	}
}

func (v *Verifier) verifyProducerStates(p *Partition) {
	entries, _ := v.FS.ReadDir(p.dir) // a single segment can be checked even if its directory cannot be listed
	for _, e := range entries {
		if _, suffix, ok := datadir.ParseSegmentName(e.Name()); !ok || suffix != datadir.ProducerStateSuffix {
			continue
		}
		// An empty file is no damage: a broker is about to write it, or died before it could.
		if info, err := e.Info(); err != nil || info.Size() == 0 {
			continue
		}
		if _, ok := datadir.ReadProducerState(v.FS, p.path(e.Name())); !ok {
			v.reportDamage(fmt.Errorf("%s is garbled; a mount ignores it", p.path(e.Name())))
		}
	}
}

// verifyTxnIndex checks that each entry names an abort marker. aborts has the
// producer of each such marker in the segment, by offset. An entry is laid out so:
//
//	0 version i16 = 0   2 producer id   10 first offset   18 the marker's   26 last stable offset
func (v *Verifier) verifyTxnIndex(seg *segment, aborts map[int64]int64) {
	const entrySize = 34
	path := seg.path(datadir.TxnIndexSuffix)
	data, err := vfs.ReadFile(v.FS, path)
	if err != nil && !datadir.IsLost(err) {
		v.reportDamage(err)
	}
	for entry := range slices.Chunk(data, entrySize) {
		sound := len(entry) == entrySize && binary.BigEndian.Uint16(entry) == 0
		if sound {
			field := func(at int) int64 { return int64(binary.BigEndian.Uint64(entry[at:])) }
			producer, found := aborts[field(18)]
			newer := !seg.sealed.Load() && field(18) >= seg.end.Offset
			sound = field(10) <= field(18) && (newer || found && producer == field(2))
		}
		if !sound {
			v.reportDamage(fmt.Errorf("%s does not fit the log; a mount ignores it", path))
			return
		}
	}
}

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
