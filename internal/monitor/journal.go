package monitor

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

const (
	journalLines = 200
	// loggedPerMinute keeps a writer that fails in a loop from filling the disk with log lines.
	loggedPerMinute = 200
)

// The daemon's own faults and the refusals of Kafka clients have no user, so these stand in for a user's id.
const (
	uidOfDaemon  = -1
	uidOfClients = -2
)

// Journal keeps the latest refusals and faults in words, since an errno cannot say why. It also counts
// the refusals. Both outlive the process. It is safe for concurrent use.
type Journal struct {
	logger   *slog.Logger
	handover handover.Store
	// errorText adds the advice that suits the reader, and floodNote says where the lines go that the log has no room for.
	errorText func(error) string
	floodNote string

	mu       sync.Mutex // mu guards the fields below.
	lines    []line
	modified time.Time
	counts   map[string]Counts // The key is TOPIC/N, TOPIC, or "" for the root.
	// Faults and refusals are limited separately, so that a flood of refusals cannot keep a fault out of the log.
	faultLimit, refusalLimit logLimit
}

type line struct {
	UID   int64  `cbor:"uid,omitempty"`
	Time  string `cbor:"time,omitempty"`
	Event string `cbor:"event,omitempty"`
}

// Counts says what has gone wrong with the files of one directory since the mount.
type Counts struct {
	// Refusals counts the failed operations by errno.
	Refusals map[int]int64 `cbor:"refusals,omitempty"`
	// DroppedLines counts the unfinished lines that could not be stored when their files were closed.
	DroppedLines int64 `cbor:"dropped_lines,omitempty"`
}

func (c *Counts) add(more Counts) {
	if c.Refusals == nil {
		c.Refusals = map[int]int64{}
	}
	for errno, count := range more.Refusals {
		c.Refusals[errno] += count
	}
	c.DroppedLines += more.DroppedLines
}

func (c Counts) allRefusals() (sum int64) {
	for _, count := range c.Refusals {
		sum += count
	}
	return sum
}

// logLimit counts the lines that have been offered to the log in the current minute.
type logLimit struct {
	minute time.Time
	lines  int
}

// count counts a line, and returns its number within the minute.
func (l *logLimit) count(now time.Time) int {
	if now.Sub(l.minute) >= time.Minute {
		*l = logLimit{minute: now}
	}
	l.lines++
	return l.lines
}

var linesKey = handover.Key{Kind: handover.Journal}

func countsKey(dir string) handover.Key { return handover.Key{Kind: handover.Counts, Name: dir} }

// NewJournal returns a journal that starts with what an earlier process left in saved. Each new line goes to logger too.
func NewJournal(logger *slog.Logger, saved handover.Store) *Journal {
	j := &Journal{logger: logger, handover: saved, modified: time.Now(), counts: map[string]Counts{}}
	j.errorText = ErrorText
	j.floodNote = "too many errors; for the rest of this minute they are only in .errors"
	j.lines, _ = handover.Load[[]line](saved, linesKey)
	for _, key := range saved.Keys(handover.Counts) {
		j.counts[key.Name], _ = handover.Load[Counts](saved, key)
	}
	return j
}

// NewJournalWithoutMount returns a journal for `topicfs serve`, whose user has only the log.
func NewJournalWithoutMount(logger *slog.Logger) *Journal {
	j := NewJournal(logger, handover.Nowhere{})
	j.errorText = ErrorTextWithoutMount
	j.floodNote = "too many errors; for the rest of this minute they are not logged"
	return j
}

// Report records a fault in the daemon's own work, which no process was waiting for.
func (j *Journal) Report(path string, err error) { j.record(uidOfDaemon, 0, path, err) }

// ReportClient records that a Kafka client was refused.
func (j *Journal) ReportClient(path string, err error) { j.record(uidOfClients, 0, path, err) }

// ReportUser records that a user's process was refused, and counts that for the topic or partition that path lies in.
func (j *Journal) ReportUser(uid, pid uint32, path string, err error) {
	names := strings.SplitN(path, "/", 3)
	dir := strings.Join(names[:len(names)-1], "/")
	j.count(dir, Counts{Refusals: map[int]int64{int(fault.Errno(err)): 1}})
	j.record(int64(uid), pid, path, err)
}

func (j *Journal) record(uid int64, pid uint32, path string, err error) {
	if path == "" {
		path = "."
	}
	now := time.Now()
	errno := unix.ErrnoName(fault.Errno(err))
	cause := fault.Printable(j.errorText(err))
	pathAsOneWord := strings.ReplaceAll(fault.Printable(path), " ", `\x20`)
	event := fmt.Sprintf("pid=%d %s %s: %s", pid, pathAsOneWord, errno, cause)

	j.mu.Lock()
	if pid == 0 {
		// Only the latest of a repeated fault is kept, or the daemon's retries would push out every other line.
		j.lines = slices.DeleteFunc(j.lines, func(l line) bool { return l.UID == uid && l.Event == event })
	}
	j.lines = append(j.lines, line{uid, now.Format(time.RFC3339), event})
	if len(j.lines) > journalLines {
		j.lines = withoutOneLine(j.lines)
	}
	j.modified = now
	j.handover.Apply(handover.Put(linesKey, j.lines))
	limit := &j.refusalLimit
	if uid == uidOfDaemon {
		limit = &j.faultLimit
	}
	logged := limit.count(now)
	j.mu.Unlock()

	if logged <= loggedPerMinute {
		j.logger.Warn(cause, "path", path, "errno", errno, "pid", pid)
	} else if logged == loggedPerMinute+1 {
		j.logger.Warn(j.floodNote)
	}
}

// withoutOneLine drops the oldest line of the user who has the most, so that one user cannot push out another's lines.
func withoutOneLine(lines []line) []line {
	byUser := map[int64]int{}
	most := 0
	for _, l := range lines {
		byUser[l.UID]++
		most = max(most, byUser[l.UID])
	}
	oldest := slices.IndexFunc(lines, func(l line) bool { return byUser[l.UID] == most })
	return slices.Delete(lines, oldest, oldest+1)
}

// Text returns the lines of one user, or all lines if seesAll is set, and the time of the journal's last change.
func (j *Journal) Text(uid uint32, seesAll bool) (string, time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var text strings.Builder
	for _, l := range j.lines {
		if seesAll || l.UID == int64(uid) {
			text.WriteString(l.Time + " " + l.Event + "\n")
		}
	}
	return text.String(), j.modified
}

// CountDroppedLine counts an unfinished line or batch that could not be stored in a partition.
func (j *Journal) CountDroppedLine(dir string) { j.count(dir, Counts{DroppedLines: 1}) }

func (j *Journal) count(dir string, more Counts) {
	j.mu.Lock()
	defer j.mu.Unlock()
	counts := j.counts[dir]
	counts.add(more)
	j.counts[dir] = counts
	j.handover.Apply(handover.Put(countsKey(dir), counts))
}

// Counts returns a copy of the counts of TOPIC/N, of TOPIC, or with "" of the root.
func (j *Journal) Counts(dir string) Counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	counts := j.counts[dir]
	counts.Refusals = maps.Clone(counts.Refusals)
	return counts
}

// ForgetCounts drops the counts of a topic or a partition that has been removed.
func (j *Journal) ForgetCounts(dir string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.counts, dir)
	j.handover.Apply(handover.Delete(countsKey(dir)))
}
