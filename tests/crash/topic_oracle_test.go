package crash

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"topicfs/engine"
	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

// padding is the key of records that are there only for their number. The ledger and the checks leave them out.
const padding = "padding"

func isPadding(r record.Record) bool { return string(r.Key) == padding }

// topicContents is a topic's partitions, and the records of each that the ledger has allowed.
type topicContents struct {
	topic      *engine.Topic
	partitions []*partition.Partition
	records    [][]record.Record
}

func (w *world) contentsOf(t *engine.Topic) (c topicContents, _ error) {
	c.topic = t
	for _, number := range t.Partitions() {
		p, err := t.Partition(context.Background(), number)
		if err != nil {
			return c, err
		}
		if _, err := w.checkLog(p.Name(), p, w.log(p.Name())); err != nil {
			return c, err
		}
		records, err := readRecords(p, record.Offsets(p.Start(), record.NoEnd))
		if err != nil {
			return c, err
		}
		c.partitions, c.records = append(c.partitions, p), append(c.records, records)
	}
	return c, nil
}

// checkTopics requires that each way of reading the topic events agrees with its records.
func (w *world) checkTopics() {
	if w.store == nil || !slices.Contains(w.partitions(), events) {
		return
	}
	w.withTopic("events", func(t *engine.Topic) error {
		c, err := w.contentsOf(t)
		if err != nil {
			return err
		}
		period := w.randomPeriod(c)
		return errors.Join(w.checkMerge(c, record.AllTime), w.checkMerge(c, period), w.checkPeriod(c, period), w.checkKeys(c), w.checkFetches(c))
	})
}

// randomPeriod runs from the date of one record to just after that of another.
func (w *world) randomPeriod(c topicContents) record.Period {
	all := slices.Concat(c.records...)
	if len(all) == 0 {
		return record.AllTime
	}
	a, b := all[w.random.IntN(len(all))].Timestamp, all[w.random.IntN(len(all))].Timestamp
	return record.Period{Since: min(a, b), Until: max(a, b) + 1}
}

func dated(records []record.Record, period record.Period) []record.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r record.Record) bool {
		return r.Timestamp < period.Since || r.Timestamp >= period.Until
	})
}

// asLines is the kv format.
func asLines(records []record.Record) (text []byte) {
	for _, r := range records {
		value := r.Value
		if value == nil {
			value = []byte(`\N`)
		}
		text = fmt.Appendf(text, "%s\t%s\n", r.Key, value)
	}
	return text
}

func (w *world) wantLines(what string, got []byte, want []record.Record) {
	got = bytes.ReplaceAll(got, []byte(padding+"\t\n"), nil)
	if !bytes.Equal(got, asLines(want)) {
		withoutFiller := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("x"), nil) }
		w.breaks("%s is %q, not %q", what, withoutFiller(got), withoutFiller(asLines(want)))
	}
}

// readerAt is a reader of a view, a merge or a table.
type readerAt interface {
	ReadAt(ctx context.Context, dst []byte, position int64) (int, error)
	Close()
}

type sizer interface {
	Size(ctx context.Context) (int64, error)
}

// readWhole reads the second half first, since a seek depends on the indexes.
func readWhole(file sizer, reader readerAt) ([]byte, error) {
	ctx := context.Background()
	size, err := file.Size(ctx)
	if err != nil || size == 0 {
		return nil, err
	}
	text, middle := make([]byte, size), size/2
	if _, err := reader.ReadAt(ctx, text[middle:], middle); err != nil {
		return nil, err
	}
	if _, err := reader.ReadAt(ctx, text[:middle], 0); err != nil {
		return nil, err
	}
	if _, err := reader.ReadAt(ctx, make([]byte, 1), size); !errors.Is(err, io.EOF) {
		return nil, errors.Join(errors.New("a file does not end at its size"), err)
	}
	return text, nil
}

// merged takes the earliest of the partitions' next records each time, and of several the first.
func (c topicContents) merged(period record.Period) (merged []record.Record) {
	var rest [][]record.Record
	for _, records := range c.records {
		rest = append(rest, dated(records, period))
	}
	for {
		rest = slices.DeleteFunc(rest, func(records []record.Record) bool { return len(records) == 0 })
		if len(rest) == 0 {
			return merged
		}
		next := 0
		for i := range rest {
			if rest[i][0].Timestamp < rest[next][0].Timestamp {
				next = i
			}
		}
		merged = append(merged, rest[next][0])
		rest[next] = rest[next][1:]
	}
}

func (c topicContents) openMerge(period record.Period) (*merge.Merge, view.CompositeReader, error) {
	var shares []merge.Share
	for _, p := range c.partitions {
		shares = append(shares, merge.Share{Partition: p, From: p.Start(), To: p.End()})
	}
	merge, err := merge.New(context.Background(), c.topic, "kv", shares, period, nil)
	if err != nil {
		return nil, nil, err
	}
	reader, err := merge.Open()
	return merge, reader, err
}

func (w *world) checkMerge(c topicContents, period record.Period) error {
	merge, reader, err := c.openMerge(period)
	if err != nil {
		return err
	}
	defer reader.Close()
	text, err := readWhole(merge, reader)
	if err == nil {
		w.wantLines(fmt.Sprintf("the merge of %+v", period), text, c.merged(period))
	}
	return err
}

func (w *world) checkPeriod(c topicContents, period record.Period) error {
	for i, p := range c.partitions {
		got, err := readRecords(p, record.Range{From: p.Start(), To: record.NoEnd, Period: period})
		if err != nil {
			return err
		}
		w.wantLines(fmt.Sprintf("%s in %+v", p.Name(), period), asLines(got), dated(c.records[i], period))
	}
	return nil
}

// latest returns the record that counts for each key, and those of them that make the table.
func (c topicContents) latest() (byKey map[string]record.Record, table []record.Record) {
	byKey = map[string]record.Record{}
	for _, records := range c.records {
		last := map[string]record.Record{}
		for _, r := range records {
			last[string(r.Key)] = r
		}
		for key, r := range last {
			if r.Timestamp >= byKey[key].Timestamp {
				byKey[key] = r
			}
		}
	}
	for _, r := range slices.Concat(c.records...) {
		if r.Value != nil && bytes.Equal(r.Value, byKey[string(r.Key)].Value) {
			table = append(table, r)
		}
	}
	return byKey, table
}

func (w *world) checkKeys(c topicContents) error {
	ctx := context.Background()
	byKey, live := c.latest()
	if byKey[w.deletedKey].Value != nil {
		w.breaks("the deleted key %s is back", w.deletedKey)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		var got []byte
		err := w.store.Keys().Latest(ctx, c.partitions, []byte(key), func(_ *partition.Partition, r *record.Record) error {
			got = bytes.Clone(r.Value)
			return nil
		})
		if err != nil && !errors.Is(err, keys.ErrNoKey) {
			return err
		}
		if !bytes.Equal(got, byKey[key].Value) {
			w.breaks("the key %s has the value %.10q, not %.10q", key, got, byKey[key].Value)
		}
	}
	table, reader, err := c.topic.OpenTable(ctx, "kv", c.partitions)
	if err != nil {
		return err
	}
	defer reader.Close()
	text, err := readWhole(table, reader)
	if err == nil {
		w.wantLines("the table", text, live)
	}
	return err
}

func (w *world) checkFetches(c topicContents) error {
	for i, p := range c.partitions {
		want := segment.Want{Offset: p.Start(), Bytes: 1 + w.random.IntN(2000), Committed: true}
		got, err := wiretest.Consume(context.Background(), p, w.disk, want)
		if err != nil {
			return err
		}
		got = slices.DeleteFunc(got, isPadding)
		w.wantLines("what a consumer gets of "+p.Name(), asLines(got), c.records[i])
	}
	return nil
}
