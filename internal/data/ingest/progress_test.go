package ingest

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

// dyingLog is a log of plain lines. At every step of an append, it records what a kill would leave.
type dyingLog struct {
	Sink
	observer Observer
	saved    *handovertest.Memory
	remote   bool
	joining  joinRule
	lines    []string
	kills    []kill
}

type kill struct {
	lines []string
	saved handovertest.Contents
}

func (*dyingLog) MaxRecordBytes() int                { return 100 }
func (l *dyingLog) Multiline() (*regexp.Regexp, int) { return l.joining.start, l.joining.maxBatch }

func (l *dyingLog) mayDie() {
	l.kills = append(l.kills, kill{l.lines[:len(l.lines):len(l.lines)], l.saved.Contents()})
}

func (l *dyingLog) end(int) (int64, error) { return int64(len(l.lines)), nil }

func (l *dyingLog) AppendLines(text []byte) (size, count int, err error) {
	var records []record.Record
	for line := range bytes.Lines(text) {
		records = append(records, record.Record{Value: line[:len(line)-1]})
	}
	count, err = l.Append(records...)
	return len(text), count, err
}

func (l *dyingLog) Append(records ...record.Record) (int, error) {
	l.mayDie()
	if l.remote {
		l.observer.Begin(Remote)
	} else {
		l.observer.Begin(int64(len(l.lines)))
	}
	for _, r := range records {
		l.mayDie()
		l.lines = append(l.lines, string(r.Value)+"\n")
	}
	l.mayDie()
	if !l.remote {
		l.observer.End(int64(len(l.lines)))
		l.mayDie()
	}
	return len(records), nil
}

// attempt makes a write in a process that starts from what a kill left.
func attempt(from kill, remote bool, request uint64, text string) (*dyingLog, error) {
	return attemptOn(&dyingLog{remote: remote}, from, request, text)
}

func attemptOn(log *dyingLog, from kill, request uint64, text string) (*dyingLog, error) {
	log.saved = handovertest.Open(from.saved)
	log.lines = from.lines
	progress := NewProgress(log.saved, handover.Key{Kind: handover.Progress})
	sink := progress.Sink(0, func(w Observer) Sink {
		log.observer = w
		return log
	})
	if err := progress.Restore(log.end); err != nil {
		return log, err
	}
	if err := progress.Begin(request); err != nil {
		return log, err
	}
	_, err := New(sink, format.Text).Write([]byte(text), false)
	return log, err
}

func TestWriteThatIsKilledTwiceStoresEachLineOnce(t *testing.T) {
	const text = "a\nb\nc\n"
	first, _ := attempt(kill{lines: []string{"old\n"}}, false, 1, text)
	for _, firstKill := range first.kills {
		second, _ := attempt(firstKill, false, 1, text)
		for _, secondKill := range second.kills {
			third, err := attempt(secondKill, false, 1, text)
			if got := strings.Join(third.lines, ""); err != nil || got != "old\n"+text {
				t.Errorf("after kills at %q and %q, the log has %q: %v", firstKill.lines, secondKill.lines, got, err)
			}
		}
	}
}

func TestKilledWriteIsCutAsBeforeWhateverTheSettingsAreNow(t *testing.T) {
	const text = "A\n a\n b\nB\n c\nC\n"
	upper := regexp.MustCompile("^[A-Z]")
	rules := []joinRule{{}, {upper, 1000}, {upper, loneRecordOverhead + 4}, {regexp.MustCompile("^ "), 1000}}
	for _, before := range rules {
		first, _ := attemptOn(&dyingLog{joining: before}, kill{}, 1, text)
		for _, after := range rules {
			for _, killed := range first.kills[1:] { // The first kill comes before the write has noted anything.
				second, err := attemptOn(&dyingLog{joining: after}, killed, 1, text)
				if err != nil || !slices.Equal(second.lines, first.lines) {
					t.Errorf("killed at %q, and then under %v, the log has %q, want %q: %v", killed.lines, after, second.lines, first.lines, err)
				}
			}
		}
	}
}

func TestOutcomeIsUnknownOnAClusterOrForAnotherWrite(t *testing.T) {
	for _, test := range []struct {
		remote      bool
		nextRequest uint64
	}{{true, 1}, {false, 2}} {
		first, _ := attempt(kill{}, test.remote, 1, "a\n")
		_, err := attempt(first.kills[len(first.kills)-1], test.remote, test.nextRequest, "a\n")
		if !errors.Is(err, ErrOutcomeUnknown) {
			t.Errorf("%+v gave %v", test, err)
		}
	}
}
