package ingest

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"topicfs/internal/data/format"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

// dyingLog is a log of plain lines. At every step of an append, it records what a kill would leave.
type dyingLog struct {
	Sink
	observer Observer
	saved    *handovertest.Memory
	remote   bool
	lines    []string
	kills    []kill
}

type kill struct {
	lines []string
	saved handovertest.Contents
}

func (*dyingLog) MaxRecordBytes() int { return 100 }

func (l *dyingLog) mayDie() {
	l.kills = append(l.kills, kill{l.lines[:len(l.lines):len(l.lines)], l.saved.Contents()})
}

func (l *dyingLog) end(int) (int64, error) { return int64(len(l.lines)), nil }

func (l *dyingLog) AppendLines(text []byte) (size, count int, err error) {
	l.mayDie()
	if l.remote {
		l.observer.Begin(Remote)
	} else {
		l.observer.Begin(int64(len(l.lines)))
	}
	for line := range bytes.Lines(text) {
		l.mayDie()
		l.lines = append(l.lines, string(line))
		count++
	}
	l.mayDie()
	if !l.remote {
		l.observer.End(int64(len(l.lines)))
		l.mayDie()
	}
	return len(text), count, nil
}

// attempt makes a write in a process that starts from what a kill left.
func attempt(from kill, remote bool, request uint64, text string) (*dyingLog, error) {
	log := &dyingLog{saved: handovertest.Open(from.saved), remote: remote, lines: from.lines}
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
