package crash

import (
	"maps"
	"slices"

	"topicfs/engine/partition"
)

const noCursor = -1

func (l *log) allowedCursor(name string) []int64 {
	if offsets, ok := l.cursors[name]; ok {
		return offsets
	}
	return []int64{noCursor}
}

func (l *log) allowCursor(name string, offset int64) {
	l.cursors[name] = append(slices.Clip(l.allowedCursor(name)), offset)
}

// setCursor saves a cursor of events/0, or removes it.
func (w *world) setCursor(name string, offset int64) {
	w.with(events, func(p *partition.Partition, log *log) (err error) {
		if log.allowCursor(name, offset); offset == noCursor {
			err = p.RemoveCursor(name)
		} else {
			err = p.SetCursor(name, offset)
		}
		if err == nil {
			log.cursors[name], log.synced = []int64{offset}, max(log.synced, offset)
		}
		return err
	})
}

// adoptCursors checks the recovered cursors, which the ledger expects from then on.
func (w *world) adoptCursors(partition string, p *partition.Partition, log *log) {
	for _, name := range slices.AppendSeq(p.Cursors(), maps.Keys(log.cursors)) {
		offset := int64(noCursor)
		if c, err := p.Cursor(name); err == nil {
			offset = c.Offset
		}
		if allowed := log.allowedCursor(name); !slices.Contains(allowed, offset) || offset > p.End() {
			w.breaks("%s ends at %d, and its cursor %s is at %d; allowed are %d", partition, p.End(), name, offset, allowed)
		}
		log.cursors[name] = []int64{offset}
	}
}
