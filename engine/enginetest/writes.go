package enginetest

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

// NumberedBatchSize is the size on disk of each batch that Fill appends.
const NumberedBatchSize = 100

// Numbered is the text of the records that Fill puts at the offsets in [from, to).
func Numbered(from, to int64) string {
	var text []byte
	for offset := from; offset < to; offset++ {
		text = fmt.Appendf(text, "record %025d\n", offset)
	}
	return string(text)
}

// Fill appends count batches of one record each.
func (r *Rig) Fill(count int) {
	r.T.Helper()
	for range count {
		_, _, err := r.Partition.AppendLines([]byte(Numbered(r.Partition.End(), r.Partition.End()+1)))
		Must(r.T, err)
	}
}

// AppendTo appends records, each in a batch of its own. They are written as "key=value", or as "key"
// for a tombstone. A record that ends in "@5" is dated 5 ms after Epoch.
func (r *Rig) AppendTo(p *partition.Partition, records string) {
	r.T.Helper()
	for text := range strings.FieldsSeq(records) {
		text, date, isDated := strings.Cut(text, "@")
		key, value, hasValue := strings.Cut(text, "=")
		rec := record.Record{Key: []byte(key)}
		if hasValue {
			rec.Value = []byte(value)
		}
		if isDated {
			millis, err := strconv.ParseInt(date, 10, 64)
			Must(r.T, err)
			rec.Timestamp = Epoch.UnixMilli() + millis
		}
		_, err := p.Append(rec)
		Must(r.T, err)
	}
}

// AppendSegment is AppendTo for the rig's partition, and then rolls.
func (r *Rig) AppendSegment(records string) {
	r.T.Helper()
	r.AppendTo(r.Partition, records)
	Must(r.T, r.Partition.Roll())
}

// CopyIn appends batches with the offsets that they have, as a replica does.
func (r *Rig) CopyIn(raw []byte) {
	r.T.Helper()
	size, _, err := r.Partition.AppendReplica(raw)
	Must(r.T, err)
	WantEqual(r.T, "bytes dealt with", size, len(raw))
}

// Transact appends one batch of a producer's transaction, as only a broker could have.
func (r *Rig) Transact(producer uint64, control bool, key, value string) {
	const atCRC, atAttributes, atProducer, transactionalFlag, controlFlag = 17, 21, 43, 0x10, 0x20
	var builder record.Builder
	builder.Reset(record.Limits{Max: record.MaxSize})
	Must(r.T, builder.Add(&record.Record{Key: []byte(key), Value: []byte(value)}, r.Clock.Now().UnixMilli()))
	b, _ := builder.Finish()
	b[atAttributes+1] |= transactionalFlag
	if control {
		b[atAttributes+1] |= controlFlag
	}
	binary.BigEndian.PutUint64(b[atProducer:], producer)
	binary.BigEndian.PutUint32(b[atCRC:], crc32.Checksum(b[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
	record.Batch(b).SetLastOffset(r.Partition.LogEnd())
	r.CopyIn(b)
}

// CompactAll compacts the sealed segments, and joins so many of them at a time.
func (r *Rig) CompactAll(joined int) {
	r.T.Helper()
	_, err := CompactOnce(r.T.Context(), r.Partition, 1<<20, joined)
	Must(r.T, err)
}

// CompactOnce runs a pass over the sealed segments with room for so many keys,
// joining so many segments at a time, and returns how far it came.
func CompactOnce(ctx context.Context, p *partition.Partition, keys, joined int) (int64, error) {
	last := map[string]int64{}
	all := p.Set().All()
	sealed := all[:len(all)-1]
	end := p.Set().Active().Base
	c := p.NewCompaction()
	until, err := c.Scan(ctx, min(max(p.Compacted(), p.Start()), end), end, func(r *record.Record) bool {
		if len(last) == keys {
			return false
		} else if r.Key != nil {
			last[string(r.Key)] = r.Offset
		}
		return true
	})
	if err != nil {
		return 0, err
	}
	c.Until = until
	c.Keep = func(r *record.Record) bool { return last[string(r.Key)] <= r.Offset }
	for run := range slices.Chunk(sealed, joined) {
		if run[0].Base >= until {
			break
		}
		if err := c.Rewrite(ctx, run[0].Base, run[len(run)-1].Limit().Offset); err != nil {
			return 0, err
		}
	}
	return until, c.Finish()
}

// AppendAtOffset appends one record with a given offset, which may leave a gap, as a replica does.
func (r *Rig) AppendAtOffset(offset int64) {
	r.T.Helper()
	var builder record.Builder
	builder.Reset(record.Limits{Max: record.MaxSize})
	value := strings.TrimSuffix(Numbered(offset, offset+1), "\n")
	Must(r.T, builder.Add(&record.Record{Value: []byte(value)}, r.Clock.Now().UnixMilli()))
	b, _ := builder.Finish()
	record.Batch(b).SetLastOffset(offset)
	r.CopyIn(b)
}

// PackAll packs every segment that gains by it, the last one too.
func (r *Rig) PackAll() {
	r.T.Helper()
	for _, seg := range r.Partition.Set().All() {
		Must(r.T, ErrorOf(r.Partition.Pack(r.T.Context(), seg.Base)))
	}
}
