package tree

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

const (
	journalLines = 200
	// loggedPerMinute keeps a writer that fails in a loop from filling the disk.
	loggedPerMinute = 200
)

// Journal keeps the latest refusals and faults, since an errno cannot say why.
type Journal struct {
	logger *slog.Logger

	mu       sync.Mutex     // guards the fields below
	stash    handover.Store // Nowhere unless the lines and counts must outlive the process
	lines    []journalLine
	modified time.Time
	counts   map[string]counts // by topic/partition, by topic, or by "" for the root
	// The daemon's own faults have their own allowance in the log, so that no flood of refusals hides them.
	loggedFaults, loggedRefusals allowance
}

// allowance counts the lines of one kind that the log has been offered in its current minute.
type allowance struct {
	minute time.Time
	lines  int
}

// take counts a line, and returns its number within the minute.
func (a *allowance) take(now time.Time) int {
	if now.Sub(a.minute) >= time.Minute {
		*a = allowance{minute: now}
	}
	a.lines++
	return a.lines
}

type journalLine struct {
	uid  int64 // of the user who was refused, or ownWork or clients
	text string
}

// These stand in for a user's id, and so each has its own share of the lines.
const (
	ownWork = -1
	clients = -2
)

// counts is the refusals in one directory since the mount, by errno. Under dropped it has the lines that were dropped.
type counts map[syscall.Errno]int64

const dropped syscall.Errno = 0

func (c counts) refusals() (sum int64) {
	for _, count := range c {
		sum += count
	}
	return sum - c[dropped]
}

// NewJournal returns an empty journal that also writes to logger.
func NewJournal(logger *slog.Logger) *Journal {
	return &Journal{logger: logger, stash: handover.Nowhere{}, modified: time.Now(), counts: map[string]counts{}}
}

// LoggerOf returns the log that j writes to.
func LoggerOf(j *Journal) *slog.Logger { return j.logger }

// Report records a fault that no process was waiting for.
func (j *Journal) Report(path string, err error) { j.record(ownWork, 0, path, err) }

// ReportClient records the refusal of a Kafka client.
func (j *Journal) ReportClient(path string, err error) { j.record(clients, 0, path, err) }

func (j *Journal) add(caller Caller, path string, err error) {
	j.record(int64(caller.UID), caller.Thread, path, err)
}

func (j *Journal) record(uid int64, pid uint32, path string, err error) {
	if path == "" {
		path = "."
	}
	now, errno, cause := time.Now(), unix.ErrnoName(fault.Errno(err)), fault.Printable(ErrorText(err))
	event := fmt.Sprintf(" pid=%d %s %s: %s\n", pid, strings.ReplaceAll(fault.Printable(path), " ", `\x20`), errno, cause)

	j.mu.Lock()
	if pid == 0 {
		// Keep only the latest of a repeated fault, or retries would push out every other line.
		j.lines = slices.DeleteFunc(j.lines, func(l journalLine) bool { return l.uid == uid && l.text[strings.IndexByte(l.text, ' '):] == event })
	}
	j.keep(journalLine{uid, now.Format(time.RFC3339) + event})
	j.modified = now
	if uid != ownWork && uid != clients {
		parts := strings.SplitN(path, "/", 3)
		j.count(strings.Join(parts[:len(parts)-1], "/"), fault.Errno(err), 1)
	}
	j.saveLines()
	allowance := &j.loggedRefusals
	if uid == ownWork {
		allowance = &j.loggedFaults
	}
	logged := allowance.take(now)
	j.mu.Unlock()

	if logged <= loggedPerMinute {
		j.logger.Warn(cause, "path", path, "errno", errno, "pid", pid)
	} else if logged == loggedPerMinute+1 {
		j.logger.Warn("too many errors; for the rest of this minute they are only in .errors")
	}
}

// keep adds a line. Room comes from whoever has the most, so that one user cannot push out another's.
// The caller holds mu.
func (j *Journal) keep(line journalLine) {
	if j.lines = append(j.lines, line); len(j.lines) <= journalLines {
		return
	}
	byUser, most := map[int64]int{}, 0
	for _, l := range j.lines {
		byUser[l.uid]++
		most = max(most, byUser[l.uid])
	}
	oldest := slices.IndexFunc(j.lines, func(l journalLine) bool { return byUser[l.uid] == most })
	j.lines = slices.Delete(j.lines, oldest, oldest+1)
}

// errorsFile has one user's lines, or all.
func (j *Journal) errorsFile(uid uint32, all bool) textFile {
	j.mu.Lock()
	defer j.mu.Unlock()
	var text strings.Builder
	for _, l := range j.lines {
		if all || l.uid == int64(uid) {
			text.WriteString(l.text)
		}
	}
	return textFile{text.String(), j.modified, modeReadOnly &^ 0o077}
}

// noteDropped counts an unfinished line or batch that could not be stored.
func (j *Journal) noteDropped(partition string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.count(partition, dropped, 1)
}

// count and saveLines are called with mu held.
func (j *Journal) count(dir string, errno syscall.Errno, more int64) {
	if j.counts[dir] == nil {
		j.counts[dir] = counts{}
	}
	j.counts[dir][errno] += more
	var c stash.Codec
	stash.Numbers(&c, new(j.counts[dir][errno]))
	j.stash.Apply(handover.PutBytes(handover.Key{Kind: handover.Counts, Name: dir, ID: uint64(errno)}, c.Take()))
}

func (j *Journal) saveLines() {
	if j.stash == (handover.Nowhere{}) {
		return
	}
	var c stash.Codec
	for i := range j.lines {
		j.lines[i].carry(&c)
	}
	j.stash.Apply(handover.PutBytes(handover.Key{Kind: handover.Journal}, c.Take()))
}

func (l *journalLine) carry(c *stash.Codec) {
	stash.Numbers(c, &l.uid)
	c.String(&l.text)
}

// keepIn takes over what an earlier process left in s, and keeps that up to date from now on.
func (j *Journal) keepIn(s handover.Store) {
	j.mu.Lock()
	defer j.mu.Unlock()
	own := j.lines
	j.stash, j.lines = s, nil
	for c := stash.Reader(s.Get(handover.Key{Kind: handover.Journal})); c.More(); {
		var line journalLine
		line.carry(c)
		j.keep(line)
	}
	for _, line := range own {
		j.keep(line)
	}
	j.saveLines()
	for _, key := range s.Keys(handover.Counts) {
		var earlier int64
		stash.Numbers(stash.Reader(s.Get(key)), &earlier)
		j.count(key.Name, syscall.Errno(key.ID), earlier)
	}
}

func (j *Journal) countsOf(dir string) counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.counts[dir])
}

func (j *Journal) forgetCounts(dir string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for errno := range j.counts[dir] {
		j.stash.Apply(handover.Delete(handover.Key{Kind: handover.Counts, Name: dir, ID: uint64(errno)}))
	}
	delete(j.counts, dir)
}
