package ingest

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// joiningSink refuses what a real batch of maxBatch bytes could not hold.
type joiningSink struct {
	Sink
	joinRule
	values []string
}

func (s *joiningSink) MaxRecordBytes() int              { return s.maxBatch }
func (s *joiningSink) Multiline() (*regexp.Regexp, int) { return s.start, s.maxBatch }

func (s *joiningSink) Append(records ...record.Record) (int, error) {
	var b record.Builder
	for i, r := range records {
		b.Reset(record.Limits{Max: s.maxBatch})
		if err := b.Add(&r, 0); err != nil {
			return i, err
		}
		s.values = append(s.values, string(r.Value))
	}
	return len(records), nil
}

func newJoiningSink(start string, maxBatch int) *joiningSink {
	return &joiningSink{joinRule: joinRule{regexp.MustCompile(start), maxBatch}}
}

func writeAndClose(t *testing.T, sink Sink, writes ...string) {
	t.Helper()
	w := New(sink, format.Text)
	for _, text := range writes {
		if n, err := w.Write([]byte(text), false); n != len(text) || err != nil {
			t.Fatalf("Write(%.60q) = %d, %v", text, n, err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestLinesOfOneWriteJoin(t *testing.T) {
	for _, c := range []struct{ writes, want []string }{
		{[]string{"A\n a\n\n b\nB\nC\n c\n"}, []string{"A\n a\n\n b", "B", "C\n c"}},
		{[]string{"A\n", " a\n b\n"}, []string{"A", " a\n b"}},
		{[]string{"A\n a\n b", "b\n c\nB\n"}, []string{"A\n a", " bb\n c", "B"}},
		{[]string{"A\n a\n b"}, []string{"A\n a", " b"}},
		{[]string{"A\r\n a\r\nB\r\n"}, []string{"A\r\n a\r", "B\r"}},
		{[]string{"\n\nA\n\xff\x00\n"}, []string{"\n", "A\n\xff\x00"}},
	} {
		sink := newJoiningSink("^[A-Z]$", 1000)
		writeAndClose(t, sink, c.writes...)
		if !slices.Equal(sink.values, c.want) {
			t.Errorf("%q gave %q, want %q", c.writes, sink.values, c.want)
		}
	}
}

func TestEventThatIsTooLargeGoesOnInAnotherRecord(t *testing.T) {
	text := "A\n" + strings.Repeat("\n", 20_000)
	for _, maxBatch := range []int{68 + 1, 80, 140, 8300} {
		sink := newJoiningSink("^A", maxBatch)
		writeAndClose(t, sink, text)
		if strings.Join(sink.values, "\n")+"\n" != text {
			t.Errorf("under a limit of %d, the bytes have changed", maxBatch)
		}
		if size := len(sink.values[0]); size < maxBatch-loneRecordOverhead {
			t.Errorf("under a limit of %d, the first record has only %d bytes", maxBatch, size)
		}
	}
}

func TestRefusalAmongJoinedLinesCountsLines(t *testing.T) {
	const good = "A\n a\nB\n b\n"
	sink := newJoiningSink("^[A-Z]", 100)
	n, err := New(sink, format.Text).Write([]byte(good+strings.Repeat(" ", 90)+"\n c\n"), false)
	if n != len(good) || !errors.Is(err, syscall.EMSGSIZE) || !strings.HasPrefix(err.Error(), "line 5:") {
		t.Errorf("Write = %d, %v", n, err)
	}
	if want := []string{"A\n a", "B\n b"}; !slices.Equal(sink.values, want) {
		t.Errorf("stored %q, want %q", sink.values, want)
	}
}
