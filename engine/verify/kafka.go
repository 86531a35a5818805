package verify

import (
	"encoding/binary"
	"fmt"
	"slices"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// The files checked here are in Kafka's formats. They hold no records, but a broker relies on them.

func (v *Verifier) verifyCheckpoint(path string) {
	if _, err := datadir.ReadCheckpoint(v.FS, path); err != nil {
		v.reportDamage(fmt.Errorf("%w; a mount ignores it", err))
	}
}

func (v *Verifier) verifyProducerStates(p *partition.Partition) {
	entries, _ := v.FS.ReadDir(p.Dir().Path) // A single segment can be checked even if its directory cannot be listed.
	for _, e := range entries {
		if _, suffix, ok := datadir.ParseSegmentName(e.Name()); !ok || suffix != datadir.ProducerStateSuffix {
			continue
		}
		// An empty file is no damage: a broker is about to write it, or died before it could.
		if info, err := e.Info(); err != nil || info.Size() == 0 {
			continue
		}
		if _, ok := datadir.ReadProducerState(v.FS, p.Dir().PathOf(e.Name())); !ok {
			v.reportDamage(fmt.Errorf("%s is garbled; a mount ignores it", p.Dir().PathOf(e.Name())))
		}
	}
}

// verifyTxnIndex checks that each entry names an abort marker. aborts has the
// producer of each such marker in the segment, by offset. An entry is laid out so:
//
//	0 version (int16, zero)   2 producer id   10 first offset   18 marker's offset   26 last stable offset
func (v *Verifier) verifyTxnIndex(seg *segment.Segment, aborts map[int64]int64) {
	const entrySize = 34
	path := seg.PathOf(datadir.TxnIndexSuffix)
	data, err := vfs.ReadFile(v.FS, path)
	if err != nil && !datadir.IsLost(err) {
		v.reportDamage(err)
	}
	for entry := range slices.Chunk(data, entrySize) {
		sound := len(entry) == entrySize && binary.BigEndian.Uint16(entry) == 0
		if sound {
			field := func(at int) int64 { return int64(binary.BigEndian.Uint64(entry[at:])) }
			producer, found := aborts[field(18)]
			newer := !seg.IsSealed() && field(18) >= seg.Limit().Offset
			sound = field(10) <= field(18) && (newer || found && producer == field(2))
		}
		if !sound {
			v.reportDamage(fmt.Errorf("%s does not fit the log; a mount ignores it", path))
			return
		}
	}
}
