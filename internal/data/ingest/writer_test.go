package ingest

import (
	"bytes"
	"errors"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/format"
)

// memorySink refuses a line of over ten bytes, and has no room for the line "full".
type memorySink struct {
	Sink
	stored []byte
}

func (s *memorySink) MaxRecordBytes() int            { return 10 }
func (*memorySink) Multiline() (*regexp.Regexp, int) { return nil, 0 }

func (s *memorySink) AppendLines(lines []byte) (size, records int, err error) {
	for line := range bytes.Lines(lines) {
		if len(line) > s.MaxRecordBytes() {
			return size, records, syscall.EMSGSIZE
		} else if string(line) == "full\n" {
			return size, records, syscall.ENOSPC
		}
		s.stored = append(s.stored, line...)
		size, records = size+len(line), records+1
	}
	return size, records, nil
}

func TestLinesSurviveAnyCut(t *testing.T) {
	const text = "one\n\na\r\x00b\n123456789\nlast"
	for i := range len(text) + 1 {
		for j := i; j <= len(text); j++ {
			var sink memorySink
			w, written := New(&sink, format.Text), ""
			for _, piece := range []string{text[:i], text[i:j], text[j:]} {
				buf := []byte(piece)
				if n, err := w.Write(buf, false); n != len(piece) || err != nil {
					t.Fatalf("cut at %d and %d: Write(%q) = %d, %v", i, j, piece, n, err)
				}
				clear(buf) // A caller may reuse its buffer after a write.
				written += piece
				if want := written[:strings.LastIndexByte(written, '\n')+1]; string(sink.stored) != want {
					t.Fatalf("cut at %d and %d: stored %q, want %q", i, j, sink.stored, want)
				}
			}
			if err := w.Close(); err != nil || string(sink.stored) != text+"\n" {
				t.Fatalf("cut at %d and %d: Close gives %v and leaves %q", i, j, err, sink.stored)
			}
		}
	}
}

func TestFailures(t *testing.T) {
	const full, long = syscall.ENOSPC, syscall.EMSGSIZE
	type write struct {
		data string
		more bool
		n    int
		err  error
	}
	for name, c := range map[string]struct {
		writes   []write
		closeErr error
		stored   string
	}{
		"whole lines leave the file usable": {
			[]write{{"a\nfull\nb\n", false, 2, full}, {"c\n", false, 2, nil}}, nil, "a\nc\n"},
		"a write that ends mid-line sticks": {
			[]write{{"a\nfull\nb", false, 2, full}, {"c\n", false, 0, full}}, full, "a\n"},
		"a write that starts mid-line sticks": {
			[]write{{"a", false, 1, nil}, {"b\nfull\n", false, 2, full}, {"c\n", false, 0, full}}, full, "ab\n"},
		"a failure with more of the call to come sticks": {
			[]write{{"full\n", true, 0, full}, {"c\n", false, 0, full}}, full, ""},
		"an unfinished line that is too long sticks": {
			[]write{{"a\n12345678901", false, 2, long}, {"\n", false, 0, long}}, long, "a\n"},
		"the retried tail of a long line is no record": {
			[]write{{"12345678901", true, 11, nil}, {"23\n", false, 0, long}, {"23\n", false, 0, long}, {"c\n", false, 2, nil}}, nil, "c\n"},
		"a long line that never ends fails the close": {
			[]write{{"12345678901", true, 11, nil}}, long, ""},
		"a refused last line fails the close": {
			[]write{{"a\nfull", false, 6, nil}}, full, "a\n"},
	} {
		t.Run(name, func(t *testing.T) {
			var sink memorySink
			w, heldBefore := New(&sink, format.Text), allPending.Load()
			for _, want := range c.writes {
				if n, err := w.Write([]byte(want.data), want.more); n != want.n || !errors.Is(err, want.err) {
					t.Fatalf("Write(%q) = %d, %v; want %d, %v", want.data, n, err, want.n, want.err)
				}
			}
			if err := w.Close(); !errors.Is(err, c.closeErr) {
				t.Errorf("Close gives %v, want %v", err, c.closeErr)
			}
			if string(sink.stored) != c.stored {
				t.Errorf("stored %q, want %q", sink.stored, c.stored)
			}
			if leaked := allPending.Load() - heldBefore; leaked != 0 {
				t.Errorf("%d bytes still count as held", leaked)
			}
		})
	}
}

func TestErrorNamesTheLine(t *testing.T) {
	w := New(&memorySink{}, format.Text)
	if _, err := w.Write([]byte("a\nb\n"), false); err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write([]byte("c\nfull\n"), false); err == nil || !strings.HasPrefix(err.Error(), "line 4: ") {
		t.Errorf("got %v, want an error for line 4", err)
	}
}

func TestALongLineLeavesLittleGarbage(t *testing.T) {
	piece := bytes.Repeat([]byte("x"), 1<<20)
	w := New(&memorySink{}, format.Text)
	defer w.Fail(syscall.EIO)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for len(w.Pending()) < maxOverlong {
		if _, err := w.Write(piece, true); err != nil {
			t.Fatal(err)
		}
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 3*maxOverlong {
		t.Errorf("a line of %d MiB took %d MiB to collect", maxOverlong>>20, allocated>>20)
	}
}
