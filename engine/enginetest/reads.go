package enginetest

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// OpenView opens one view of the whole partition as text, once for each reader.
func (r *Rig) OpenView(readers int) (open []*view.Reader) {
	v, err := view.New(r.T.Context(), r.Partition, "text", record.Offsets(r.Partition.Start(), record.NoEnd))
	Must(r.T, err)
	for range readers {
		reader, err := v.Open()
		Must(r.T, err)
		r.T.Cleanup(reader.Close)
		open = append(open, reader)
	}
	return open
}

// Text reads a range through a view, as far as it can be read.
func (r *Rig) Text(from, to int64) (string, error) { return r.Viewed("text", record.Offsets(from, to)) }

// Viewed reads a range through a view in some format, as far as it can be read.
func (r *Rig) Viewed(format string, records record.Range) (string, error) {
	v, err := view.New(r.T.Context(), r.Partition, format, records)
	if err != nil {
		return "", err
	}
	size, err := v.Size(r.T.Context())
	if err != nil {
		return "", err
	}
	reader, err := v.Open()
	if err != nil {
		return "", err
	}
	defer reader.Close()
	buf := make([]byte, size)
	n, err := reader.ReadAt(r.T.Context(), buf, 0)
	return string(buf[:n]), err
}

// WantText fails unless a range reads as want in the text format.
func (r *Rig) WantText(from, to int64, want string) {
	r.T.Helper()
	got, err := r.Text(from, to)
	Must(r.T, err)
	WantEqual(r.T, fmt.Sprintf("the text of %d..%d", from, to), got, want)
}

// Records reads a range by offset, as far as it can be read.
func (r *Rig) Records(from, to int64) ([]record.Record, error) {
	reader, err := view.NewRecordReader(r.Partition, record.Offsets(from, to))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var records []record.Record
	for {
		rec, err := reader.Next(r.T.Context())
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, cloneRecord(rec))
	}
}

func cloneRecord(r *record.Record) record.Record {
	clone := record.Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: slices.Clone(r.Key), Value: slices.Clone(r.Value)}
	for _, h := range r.Headers {
		clone.Headers = append(clone.Headers, record.Header{Key: slices.Clone(h.Key), Value: slices.Clone(h.Value)})
	}
	return clone
}

// Spell gives a record as a string in which null differs from empty.
func Spell(r *record.Record) string {
	field := func(b []byte) string {
		if b == nil {
			return " null"
		}
		return fmt.Sprintf(" %d:", len(b)) + string(b)
	}
	text := fmt.Sprintf("@%d ts=%d", r.Offset, r.Timestamp) + field(r.Key) + field(r.Value)
	for _, h := range r.Headers {
		text += field(h.Key) + field(h.Value)
	}
	return text
}

// Batches returns the partition from an offset on in the batches format, which is what a copy is fed.
func (r *Rig) Batches(from int64) []byte {
	r.T.Helper()
	stream, err := view.NewStream(r.Partition, "batches", record.Offsets(from, r.Partition.End()))
	Must(r.T, err)
	defer stream.Close()
	var all []byte
	for buf := make([]byte, 1<<16); ; {
		n, err := stream.Read(r.T.Context(), buf)
		all = append(all, buf[:n]...)
		if errors.Is(err, io.EOF) {
			return all
		}
		Must(r.T, err)
	}
}

// WantBounds checks the partition's start and end.
func (r *Rig) WantBounds(start, end int64) {
	r.T.Helper()
	WantEqual(r.T, "start and end", [2]int64{r.Partition.Start(), r.Partition.End()}, [2]int64{start, end})
}

// WantCursor checks a cursor's offset.
func (r *Rig) WantCursor(name string, want int64) {
	r.T.Helper()
	c, err := r.Partition.Cursor(name)
	Must(r.T, err)
	WantEqual(r.T, "cursor "+name, c.Offset, want)
}

// WantRecords compares the partition with want. It reads it by offset, and then in every format from
// every step'th offset: once to the end, and once for a short range.
func (r *Rig) WantRecords(want Log, step int64) {
	r.T.Helper()
	start, end := r.Partition.Start(), r.Partition.End()
	got, err := r.Records(start, record.NoEnd)
	Must(r.T, err)
	WantEqual(r.T, "records", len(got), len(want))
	for i := range got {
		WantEqual(r.T, "a record", Spell(&got[i]), Spell(&want[i]))
	}
	batches := r.StoredBatches(r.Partition.Dir().Path)
	for _, format := range Sized(FormatNames, []string{"kv", "batches"}) {
		render := func(from, to int64) []byte {
			return want.Render(format, record.Offsets(from, min(to, end)), batches)
		}
		rest := render(start, end)
		r.wantView(format, start, record.NoEnd, rest, len(rest))
		for from := start; from <= end; from += step {
			to := from + 1 + from%7
			short := render(from, to)
			r.wantView(format, from, to, short, len(short))
			if format == "batches" { // A batch is shown whole, so the rest cannot be found by cutting.
				rest = render(from, end)
			}
			r.wantView(format, from, record.NoEnd, rest, min(len(rest), 300))
			if format != "batches" {
				rest = rest[len(render(from, from+step)):]
			}
		}
	}
}

// wantView checks a view's size, and its first bytes.
func (r *Rig) wantView(format string, from, to int64, want []byte, first int) {
	what := fmt.Sprintf("%d..%d as %s", from, to, format)
	v, err := view.New(r.T.Context(), r.Partition, format, record.Offsets(from, to))
	Must(r.T, err)
	size, err := v.Size(r.T.Context())
	Must(r.T, err)
	WantEqual(r.T, "the size of "+what, size, int64(len(want)))
	reader, err := v.Open()
	Must(r.T, err)
	defer reader.Close()
	got := make([]byte, first)
	_, err = reader.ReadAt(r.T.Context(), got, 0)
	Must(r.T, err)
	WantEqual(r.T, what, string(got), string(want[:first]))
}

// WantFile checks a merge or a table: its size, and a read from each of its bytes to its end.
func (r *Rig) WantFile(file view.Composite, want string) {
	r.T.Helper()
	reader, err := file.Open()
	Must(r.T, err)
	defer reader.Close()
	size, err := file.Size(r.T.Context())
	Must(r.T, err)
	for position := range len(want) + 1 {
		buf := make([]byte, len(want)+1)
		n, err := reader.ReadAt(r.T.Context(), buf, int64(position))
		WantError(r.T, err, io.EOF)
		WantEqual(r.T, fmt.Sprintf("the file from byte %d", position), string(buf[:n]), want[position:])
	}
	WantEqual(r.T, "the file's size", size, int64(len(want)))
}
