package tree

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/fault"
	"topicfs/internal/stash"
)

const (
	journalLines = 200
	// loggedPerMinute keeps a writer that fails in a loop from filling the disk.
	loggedPerMinute = 200
)

// Journal keeps the latest refusals and faults, since an errno cannot say why.
type Journal struct {
	logger *slog.Logger

	mu       sync.Mutex   // guards the fields below
	stash    *stash.Stash // nil unless the lines and counts must outlive the process
	lines    []string
	modified time.Time
	counts   map[string]counts // by topic/partition
	minute   time.Time         // when the log's current minute began
	logged   int               // events in that minute
}

// counts is what has gone wrong in one partition since the mount.
type counts struct{ refusals, dropped int64 }

// NewJournal returns an empty journal that also writes to logger.
func NewJournal(logger *slog.Logger) *Journal {
	return &Journal{logger: logger, modified: time.Now(), counts: map[string]counts{}}
}

// LoggerOf returns the log that j writes to.
func LoggerOf(j *Journal) *slog.Logger { return j.logger }

// Report records a fault that no process was waiting for.
func (j *Journal) Report(path string, err error) { j.add(0, path, err) }

func (j *Journal) add(pid uint32, path string, err error) {
	if path == "" {
		path = "."
	}
	now, errno, cause := time.Now(), unix.ErrnoName(fault.Errno(err)), fault.Printable(ErrorText(err))
	event := fmt.Sprintf(" pid=%d %s %s: %s\n", pid, strings.ReplaceAll(fault.Printable(path), " ", `\x20`), errno, cause)

	j.mu.Lock()
	if pid == 0 {
		// Keep only the latest of a repeated fault, or retries would push out every other line.
		j.lines = slices.DeleteFunc(j.lines, func(line string) bool { return line[strings.IndexByte(line, ' '):] == event })
	}
	j.lines, j.modified = append(j.lines[max(0, len(j.lines)+1-journalLines):], now.Format(time.RFC3339)+event), now
	if parts := strings.SplitN(path, "/", 3); len(parts) == 3 && pid != 0 {
		j.count(parts[0]+"/"+parts[1], counts{refusals: 1})
	}
	j.saveLines()
	if now.Sub(j.minute) >= time.Minute {
		j.minute, j.logged = now, 0
	}
	j.logged++
	logged := j.logged
	j.mu.Unlock()

	if logged <= loggedPerMinute {
		j.logger.Warn(cause, "path", path, "errno", errno, "pid", pid)
	} else if logged == loggedPerMinute+1 {
		j.logger.Warn("too many errors; for the rest of this minute they are only in .errors")
	}
}

func (j *Journal) errorsFile() textFile {
	j.mu.Lock()
	defer j.mu.Unlock()
	// It tells of every partition, so only the mounting user may read it.
	return textFile{strings.Join(j.lines, ""), j.modified, modeReadOnly &^ 0o077}
}

// noteDropped counts an unfinished line or batch that could not be stored.
func (j *Journal) noteDropped(partition string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.count(partition, counts{dropped: 1})
}

// count and saveLines are called with mu held.
func (j *Journal) count(partition string, more counts) {
	sum := counts{j.counts[partition].refusals + more.refusals, j.counts[partition].dropped + more.dropped}
	j.counts[partition] = sum
	var c stash.Codec
	stash.Numbers(&c, &sum.refusals, &sum.dropped)
	j.stash.Apply(stash.Put(stash.Key{Kind: stash.Counts, Name: partition}, c.Take()))
}

func (j *Journal) saveLines() {
	if j.stash != nil {
		j.stash.Apply(stash.Put(stash.Key{Kind: stash.Journal}, []byte(strings.Join(j.lines, ""))))
	}
}

// keepIn takes over what an earlier process left in s, and keeps that up to date from now on.
func (j *Journal) keepIn(s *stash.Stash) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stash = s
	lines := append(slices.Collect(strings.Lines(string(s.Get(stash.Key{Kind: stash.Journal})))), j.lines...)
	j.lines = lines[max(0, len(lines)-journalLines):]
	j.saveLines()
	for _, key := range s.Keys(stash.Counts) {
		var earlier counts
		stash.Numbers(stash.Reader(s.Get(key)), &earlier.refusals, &earlier.dropped)
		j.count(key.Name, earlier)
	}
}

func (j *Journal) countsOf(partition string) counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.counts[partition]
}
