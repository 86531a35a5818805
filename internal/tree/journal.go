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
)

const (
	journalLines = 200
	// loggedPerMinute keeps a writer that fails in a loop from filling the disk.
	loggedPerMinute = 200
)

// Journal keeps the latest refusals and faults, since an errno cannot say why.
type Journal struct {
	logger *slog.Logger

	mu       sync.Mutex // guards the fields below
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
		c := j.counts[parts[0]+"/"+parts[1]]
		c.refusals++
		j.counts[parts[0]+"/"+parts[1]] = c
	}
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
	c := j.counts[partition]
	c.dropped++
	j.counts[partition] = c
}

func (j *Journal) countsOf(partition string) counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.counts[partition]
}
