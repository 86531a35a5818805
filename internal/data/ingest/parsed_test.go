package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// printingSink prints records as kv, and has no room for the value "full".
type printingSink struct{ stored []byte }

func (*printingSink) MaxRecordBytes() int              { return 1 << 20 }
func (*printingSink) Multiline() (*regexp.Regexp, int) { return nil, 0 }

func (s *printingSink) Append(records ...record.Record) (int, error) {
	for i := range records {
		if string(records[i].Value) == "full" {
			return i, syscall.ENOSPC
		}
		s.stored = format.KV.Render(s.stored, &records[i])
	}
	return len(records), nil
}

func (*printingSink) CheckAppend(records ...record.Record) error {
	_, err := new(printingSink).Append(records...)
	return err
}

func (s *printingSink) AppendLines(lines []byte) (size, records int, err error) {
	s.stored = append(s.stored, lines...)
	return len(lines), bytes.Count(lines, []byte("\n")), nil
}

func (s *printingSink) AppendBatches(raw []byte) (size, batches int, err error) {
	for ; size < len(raw); batches++ {
		b, ok := record.Split(raw[size:])
		if !ok || len(b) > s.MaxRecordBytes() {
			return size, batches, syscall.EINVAL
		}
		s.stored, size = append(s.stored, b...), size+len(b)
	}
	return size, batches, nil
}

// writeInPieces goes on writing after a failure, as careless programs do.
func writeInPieces(f *format.Format, data []byte, size int) (string, error) {
	var sink printingSink
	w := New(&sink, f)
	for piece := range slices.Chunk(data, size) {
		buf := bytes.Clone(piece)
		_, _ = w.Write(buf, false) // Close reports any failure again.
		clear(buf)
	}
	err := w.Close()
	return string(sink.stored), err
}

func TestParsedLines(t *testing.T) {
	many := strings.Repeat("k\tv\n", parseStep+1)
	for name, c := range map[string]struct {
		format               *format.Format
		input, stored, cause string
	}{
		"kv from Windows":      {format.KV, "\ufeffa\t1\r\n\r\n  \r\nb\t2\r", "a\t1\nb\t2\n", ""},
		"jsonl from Windows":   {format.JSONL, "\ufeff{\"value\":\"\\u0031\"}\r\n\t\r\n{\"value\":\"\\u0032\"}", "\t1\n\t2\n", ""},
		"a CR in a value":      {format.KV, "a\t1\r2", "a\t1\r2\n", ""},
		"kv with CR alone":     {format.KV, "a\t1\rb\t2\r", "a\t1\nb\t2\n", ""},
		"JSON with CR alone":   {format.JSONL, "{\"value\":1}\r{\"value\":2}", "\t1\n\t2\n", ""},
		"a bad line among CRs": {format.KV, "a\t1\rb\t2\r\rc\rd\t4", "a\t1\nb\t2\n", `line 4: "c" has no TAB`},
		"a CR beside an LF":    {format.KV, "a\t1\rb\t2\n", "a\t1\rb\t2\n", ""},
		"UTF-16":               {format.KV, "\xff\xfea\x00\t\x00\xe9\x00\n\x00", "a\té\n", ""},
		"UTF-16 cut short":     {format.KV, "\xfe\xff\x00a\x00\t\x00\n\x00", "a\t\n", "line 2: "},
		"a BOM in a later key": {format.KV, "a\t1\n\ufeffb\t2\n", "a\t1\n\ufeffb\t2\n", ""},
		"a malformed line":     {format.KV, "a\t1\n\nb\nc\t3\n", "a\t1\n", `line 3: "b" has no TAB`},
		"a refused record":     {format.KV, "\na\t1\n\nb\tfull\nbad\n", "a\t1\n", "line 4: no space"},
		"past one step":        {format.KV, many + "b\tfull\n", many, fmt.Sprintf("line %d: no space", parseStep+2)},
	} {
		for _, size := range []int{1, 3, len(c.input)} {
			stored, err := writeInPieces(c.format, []byte(c.input), size)
			if stored != c.stored || (err == nil) != (c.cause == "") || !strings.Contains(fmt.Sprint(err), c.cause) {
				t.Errorf("%s in pieces of %d: stored %.50q, %v; want %.50q, %q", name, size, stored, err, c.stored, c.cause)
			}
		}
	}
}

// FuzzWriter checks that how writes are cut never changes what is stored.
func FuzzWriter(f *testing.F) {
	batch := record.NewMarker(record.Producer{}, false, 0)
	f.Add([]byte("\ufeffa\t1\r\n\nb\tfull\nc\t3"), uint8(2))
	f.Add([]byte("{\"value\":\"\\n\"}\n{\"value_base64\":\"gA==\"}\n{"), uint8(0))
	f.Add([]byte(slices.Concat(batch, batch, batch[:30])), uint8(16))
	f.Fuzz(func(t *testing.T, data []byte, cut uint8) {
		if len(data) > 1<<16 {
			t.Skip("long enough to meet the size limits")
		}
		for _, in := range []*format.Format{format.Text, format.KV, format.JSONL, format.Batches} {
			want, wantErr := writeInPieces(in, data, len(data)+1)
			got, err := writeInPieces(in, data, int(cut)+1)
			if got != want || fmt.Sprint(err) != fmt.Sprint(wantErr) {
				t.Errorf("%s: in pieces it stores %q, %v; in one write %q, %v", in.Name, got, err, want, wantErr)
			}
		}
		if n := allPending.Load(); n != 0 {
			t.Errorf("%d bytes still count as held", n)
		}
	})
}

func TestCheckCloseForetellsCloseAndChangesNothing(t *testing.T) {
	for _, c := range []struct {
		format            *format.Format
		input             string
		midLine, endsHere error
	}{
		{format.KV, "a\t1\nb\t2", nil, nil},
		{format.KV, "a\t1\n ", nil, nil},
		{format.KV, "a\t1\nb", nil, syscall.EINVAL},
		{format.KV, "a\tfull", syscall.ENOSPC, syscall.ENOSPC},
		{format.KV, "a\t1\rb\t2\rc", nil, syscall.EINVAL},
		{format.KV, "\xff\xfea\x00\t\x00", nil, nil},
		{format.KV, "\xff\xfea", nil, syscall.EINVAL},
		{format.JSONL, `{"value":"y`, nil, syscall.EINVAL},
		{format.Batches, "\x00\x00", nil, syscall.EINVAL},
	} {
		var sink printingSink
		w := New(&sink, c.format)
		if _, err := w.Write([]byte(c.input), false); err != nil {
			t.Fatal(err)
		}
		before := string(sink.stored)
		midLine, endsHere := w.CheckClose(false), w.CheckClose(true)
		if !errors.Is(midLine, c.midLine) || !errors.Is(endsHere, c.endsHere) || w.Err() != nil || string(sink.stored) != before {
			t.Errorf("%q gives %v, or at its end %v, and leaves %q and %v", c.input, midLine, endsHere, sink.stored, w.Err())
		}
		if err := w.Close(); !errors.Is(err, c.endsHere) {
			t.Errorf("%q closes with %v, want %v", c.input, err, c.endsHere)
		}
	}
}
