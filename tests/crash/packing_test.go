package crash

import (
	"context"
	"slices"
	"strings"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
)

// logShort appends a short record for each key to events/0, one at a time.
func (w *world) logShort(keys string) {
	for key := range strings.FieldsSeq(keys) {
		w.writeRecords(events, w.newRecords(key, 20))
	}
}

// logged sets up two segments that packing shrinks, whose dates are out of order.
var logged = withSibling(func(w *world) {
	filled(oneSegment)(w)
	w.logShort("a@90 b@70 c@80 -a@40 d@85")
	w.roll(events)
	w.logShort("b@50 d@75 e@20 f@30")
}, "c@60 e@45")

// packUnderOpenFiles packs one segment twice, and then deletes it.
func packUnderOpenFiles(w *world) {
	w.openWithStash()
	w.withOpenFiles(func() { w.pack(0) })
	w.configure("events", config{"compression.type": "zstd"})
	w.withOpenFiles(func() {
		w.pack(0)
		w.deleteBefore(events, 6)
	})
}

// pack packs a segment of events/0. From then on it must keep its identity, whether the packing lasts or not.
func (w *world) pack(base int64) {
	w.with(events, func(p *partition.Partition, log *log) error {
		ids, err := view.SegmentIDs(p, "text", base)
		if err != nil {
			return err
		}
		log.packed = ids[:1]
		saved, err := p.Pack(context.Background(), base)
		if err == nil && saved == 0 && !w.failing {
			w.breaks("the segment at %d was not packed", base)
		}
		return err
	})
}

func (w *world) checkPacked(p *partition.Partition, log *log) {
	for _, want := range log.packed {
		if p.Dir().Gaps() != segment.NoGaps {
			w.breaks("packing has allowed for missing offsets")
		}
		ids, err := view.SegmentIDs(p, "text", want.Base)
		if w.ok(err) && p.Start() <= want.Base && !slices.Contains(ids, want) {
			w.breaks("the segment at %d has another identity", want.Base)
		}
	}
}
