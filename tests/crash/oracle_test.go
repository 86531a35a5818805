package crash

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"topicfs/engine/partition"
	"topicfs/engine/verify"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// recover opens the store after a crash, and holds it against the ledger. From
// then on, the ledger expects what was found.
func (w *world) recover() {
	w.checkBackup()
	w.checkArrival()
	w.checkDealsInNextWorker()
	w.checkOldReleasesAreKeptOut()
	w.checkOpenFiles()
	if w.garbled != nil {
		w.repair()
		kept := false
		w.eachFile(events, ".damaged", func(_ string, data []byte) { kept = kept || bytes.Contains(data, w.garbled) })
		if !kept {
			w.breaks("the repair has kept no copy of the damage")
		}
	}
	if w.open(); w.store == nil {
		return
	}
	v := verify.Verifier{FS: w.disk, Found: func(problem error, isDamage bool) {
		if isDamage {
			w.breaks("verify finds: %w", problem)
		}
	}}
	if !w.failing {
		w.ok(v.Verify(context.Background(), w.dir))
	}

	found := w.observe()
	for fact := range w.facts {
		found[fact] += ""
	}
	for fact, value := range found {
		if fact == defaultsFact && value == "" {
			continue // only a topic shows them
		}
		if !slices.Contains(w.allowed(fact), value) {
			w.breaks("%s is %q, not one of %q", fact, value, w.allowed(fact))
		}
		if w.facts[fact] = []string{value}; value == "" {
			delete(w.logs, fact)
		}
	}
	for _, name := range w.partitions() {
		w.log(name).unchecked = true
		w.with(name, func(*partition.Partition, *log) error { return nil })
	}
	w.checkDeals()
	if w.readsTopics {
		w.checkTopics()
	}
}

// adopt checks a recovered partition, whose records the ledger expects from then on.
func (w *world) adopt(name string, p *partition.Partition, log *log) error {
	shown, err := w.checkLog(name, p, log)
	if err == nil {
		log.endAt(p.LogEnd())
		log.appended, log.unchecked = p.LogEnd(), false
		w.adoptCursors(name, p, log)
		log.noteGone(p, shown)
	}
	return err
}

// observe returns the value of each fact that is not absent.
func (w *world) observe() map[string]string {
	found := map[string]string{originFact: w.store.Origin(), droppedFact: w.observeDropped()}
	for _, path := range []string{"", "events", events + "/log"} {
		if mode := w.store.Access(path).Mode; mode != nil {
			found[modeFact(path)] = fmt.Sprint(*mode)
		}
	}
	for _, t := range w.store.Topics() {
		config := t.Config()
		found[originFact+t.Name()] = t.Origin()
		found[t.Name()], found[defaultsFact] = config["retention.ms"], config["segment.ms"]
		for _, number := range t.Partitions() {
			found[fmt.Sprintf("%s/%d", t.Name(), number)] = present
		}
	}
	return found
}

func (w *world) partitions() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.observe())), func(fact string) bool {
		return !strings.Contains(fact, "/") || strings.HasPrefix(fact, payTopic+"/")
	})
}

// carryOn does what a user would after a crash: it repeats a deletion that seems
// to have happened and any write that it has no answer to, and appends.
func (w *world) carryOn() {
	if w.store == nil {
		return
	}
	for _, name := range w.partitions() {
		w.repeatConditional(name)
		w.produceAgain(name)
		w.write(name, "a z")
		w.sync(name)
		w.with(name, func(p *partition.Partition, _ *log) error { w.deleteBefore(name, p.Start()); return nil })
	}
	w.consume()
	w.checkBudget()
}

func readAll(p *partition.Partition, from int64) (map[int64]entry, error) {
	records, err := readRecords(p, record.Offsets(from, record.NoEnd))
	shown := map[int64]entry{}
	for _, r := range records {
		shown[r.Offset] = entryOf(r)
	}
	return shown, err
}

// readRecords leaves out the padding, as the ledger does.
func readRecords(p *partition.Partition, wanted record.Range) (records []record.Record, _ error) {
	reader, err := view.NewRecordReader(p, wanted)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for {
		r, err := reader.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		if !isPadding(*r) {
			records = append(records, record.Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
		}
	}
}

func (l *log) noteGone(p *partition.Partition, shown map[int64]entry) {
	for _, offset := range l.offsets(p.Start(), p.End()) {
		if _, ok := shown[offset]; !ok {
			l.markGone(offset)
		}
	}
}

var errWrongRecords = errors.New("the records are wrong")

// checkLog reads the partition, and returns its records if the ledger allows them.
func (w *world) checkLog(name string, p *partition.Partition, log *log) (map[int64]entry, error) {
	start, end := p.Start(), p.End()
	shown, err := readAll(p, start)
	if err != nil {
		return nil, err
	}
	if err := log.allows(start, end, p.LogEnd(), p.Compacted(), shown); err != nil {
		w.breaks("%s: %w", name, err)
		return nil, errWrongRecords
	}
	w.checkPacked(p, log)
	// A view from the middle depends on the indexes.
	middle, want := (start+end)/2, []byte{}
	for _, offset := range log.offsets(middle, end) {
		if e, ok := shown[offset]; ok && e.value != "" {
			want = append(want, e.value...)
		}
	}
	text, err := readText(p, middle)
	if err == nil && !bytes.Equal(bytes.ReplaceAll(text, []byte("\n"), nil), want) {
		w.breaks("%s: the text from offset %d on differs from the records", name, middle)
	}
	return shown, err
}

func readText(p *partition.Partition, from int64) ([]byte, error) {
	ctx := context.Background()
	view, err := view.New(ctx, p, "text", record.Offsets(from, p.End()))
	if err != nil {
		return nil, err
	}
	size, err := view.Size(ctx)
	if err != nil || size == 0 {
		return nil, err
	}
	r, err := view.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	text := make([]byte, size)
	n, err := r.ReadAt(ctx, text, 0)
	return text[:n], err
}

func (l *log) allows(start, stable, end, compacted int64, shown map[int64]entry) error {
	if least := max(l.synced, l.appended); end < least || end > l.tried {
		return fmt.Errorf("the end is %d, not between %d and %d", end, least, l.tried)
	}
	if start < l.deleted || start > l.deleting {
		return fmt.Errorf("the start is %d, not between %d and %d", start, l.deleted, l.deleting)
	}
	if end >= l.restart && start < l.restart {
		return fmt.Errorf("the end has moved to %d, but the start is still %d", end, start)
	}
	if l.conditional.isCutAt(end) {
		return fmt.Errorf("the end is %d, inside the conditional append from %d on", end, l.conditional.from)
	}
	offsets, firstOpen := l.committed(start, end)
	if stable != firstOpen {
		return fmt.Errorf("readers stop at %d, not at %d", stable, firstOpen)
	}
	for offset := range shown {
		if !slices.Contains(offsets, offset) {
			return fmt.Errorf("offset %d is shown, but no record was committed there", offset)
		}
	}
	last := map[string]int64{}
	for _, offset := range offsets {
		last[l.entries[offset].key] = offset
	}
	lastShown := map[string]int64{}
	for _, offset := range offsets {
		want := l.entries[offset]
		got, isShown := shown[offset]
		before, keyIsShown := lastShown[want.key]
		switch {
		case isShown && want.gone:
			return fmt.Errorf("the removed record at offset %d is back", offset)
		case isShown && (got.key != want.key || got.value != want.value):
			return fmt.Errorf("offset %d holds %s=%.10q, not %s=%.10q", offset, got.key, got.value, want.key, want.value)
		case isShown && want.date != 0 && got.date != want.date:
			return fmt.Errorf("offset %d is dated %d, not %d", offset, got.date, want.date)
		case isShown && keyIsShown && offset < compacted:
			return fmt.Errorf("offsets %d and %d have one key, though all below %d count as compacted", before, offset, compacted)
		case isShown:
			lastShown[want.key] = offset
		case l.compacting && want.value == "" && keyIsShown:
			return fmt.Errorf("the key at offset %d is back, as its tombstone at %d is gone", before, offset)
		case !want.gone && (!l.compacting || want.value != "" && last[want.key] == offset):
			return fmt.Errorf("the record at offset %d is missing", offset)
		}
	}
	return nil
}
