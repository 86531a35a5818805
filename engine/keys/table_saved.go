package keys

import (
	"context"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/sys/handover"
)

// savedTable is what the next process needs to give an open table's bytes again.
type savedTable struct {
	Format   string           `cbor:"format"`
	Modified time.Time        `cbor:"modified"`
	Parts    []savedTablePart `cbor:"parts,omitempty"`
}

type savedTablePart struct {
	Number    int    `cbor:"number,omitempty"`
	From      int64  `cbor:"from,omitempty"`
	To        int64  `cbor:"to,omitempty"`
	Era       int64  `cbor:"era,omitempty"`
	IsRemoved bool   `cbor:"removed,omitempty"`
	Offsets   []byte `cbor:"offsets"`
}

func tableKey(name string) handover.Key { return handover.Key{Kind: handover.Composite, Name: name} }

func (t *Table) saved() savedTable {
	saved := savedTable{Format: t.format.Name, Modified: t.modified}
	for _, part := range t.parts {
		offsets, _ := part.offsets.ToBytes() // Writing to memory cannot fail.
		saved.Parts = append(saved.Parts, savedTablePart{part.number, part.hold.From(), part.hold.To(), part.hold.Era(), part.partition == nil, offsets})
	}
	return saved
}

// RestoreTable returns the table that an earlier process had open under a name, or nil if it had none.
// find returns a partition of the table's topic.
func (x *Indexes) RestoreTable(name string, find func(ctx context.Context, number int) (*partition.Partition, error)) (*Table, error) {
	saved, found := handover.Load[savedTable](x.stash, tableKey(name))
	if !found {
		return nil, nil
	}
	f, err := view.FindFormat(saved.Format)
	if err != nil {
		return nil, err
	}
	table := x.newTable(name, f, saved.Modified)
	for _, savedPart := range saved.Parts {
		part := &tablePart{number: savedPart.Number, offsets: roaring64.New(), revision: -1}
		if err := part.offsets.UnmarshalBinary(savedPart.Offsets); err != nil {
			table.holds().Close()
			return nil, err
		}
		p, err := find(context.Background(), part.number)
		if err == nil && !savedPart.IsRemoved && part.hold.Restore(p.Set(), savedPart.From, savedPart.To, savedPart.Era) == nil {
			part.partition = p
		}
		table.parts = append(table.parts, part)
	}
	// The table counts as open until the files have opened it, or it is known that there are none.
	table.count = 1
	reader := newTableReader(table)
	if !x.stash.WhenResumed(reader.Close) {
		reader.Close()
	}
	return table, nil
}
