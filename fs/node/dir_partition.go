package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/monitor"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// partitionDir holds the names that show one partition.
type partitionDir struct {
	topicRef
	number int
	// serial tells this partition from others that have had the same number.
	serial int64
	path   string
}

var (
	_ tree.Lister        = (*partitionDir)(nil)
	_ tree.Removable     = (*partitionDir)(nil)
	_ tree.UnlinkAdviser = (*partitionDir)(nil)
	_ tree.Saver         = (*partitionDir)(nil)
	_ recordsDir         = (*partitionDir)(nil)
)

func (r topicRef) newPartitionDir(number int) partitionDir {
	return partitionDir{r, number, r.topic.Serial(number), r.partitionPath(number)}
}

func (d *partitionDir) Traits() tree.Traits {
	traits := d.dirTraits(d.path)
	traits.Watch = watch.Interest{Source: d.path, GrewLately: d.grewLately}
	return traits
}

// grewLately looks back one minute, which is longer than a round of nudges and a restart take.
func (d *partitionDir) grewLately() bool {
	topic, err := d.stored()
	if err != nil {
		return false
	}
	log := topic.LoadedPartition(d.number)
	return log != nil && log.Start() < log.End() && time.Since(log.Modified()) < time.Minute
}

func (d *partitionDir) Rights() access.Rights        { return d.Policy.Dir(d.path) }
func (d *partitionDir) IsRemoved() bool              { return d.serial != d.topic.Serial(d.number) }
func (d *partitionDir) logPath() string              { return d.path + "/log" }
func (d *partitionDir) recordsRights() access.Rights { return d.Policy.File(d.logPath()) }
func (d *partitionDir) readsPath() string            { return d.path }

func (d *partitionDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return 0, d.topic.PartitionModified(d.number), nil
}

type savedPartitionDir struct {
	Number int   `cbor:"number,omitempty"`
	Serial int64 `cbor:"serial,omitempty"`
}

func (d *partitionDir) Save() any { return savedPartitionDir{d.number, d.serial} }

func init() {
	tree.RegisterKind("partition", func(s savedPartitionDir, parent *topicDir, _ string) (tree.Node, error) {
		d := parent.newPartitionDir(s.Number)
		if !d.topic.HasPartition(s.Number) || d.serial != s.Serial {
			return nil, tree.ErrGone
		}
		return &d, nil
	})
}

// List leaves out the names that would make grep -r see a record twice, or block.
func (*partitionDir) List(context.Context) ([]tree.DirEntry, error) {
	return []tree.DirEntry{fileEntry("log"), fileEntry("start"), fileEntry("end"), fileEntry("stats"), dirEntry("cursors")}, nil
}

// permitReader refuses a user who may not read the partition's log.
func (d *partitionDir) permitReader(user access.User) error {
	if !d.Policy.Allows(user, d.recordsRights(), unix.R_OK) {
		return fault.New(syscall.EACCES, "it is only for those who may read %s", d.logPath())
	}
	return nil
}

func (d *partitionDir) Lookup(ctx context.Context, user access.User, entry string, old tree.Node) (tree.Node, error) {
	if strings.HasPrefix(entry, "@") || entry == currentName { // Even without an open, the sizes of these names would tell each record's length and time.
		if err := d.permitReader(user); err != nil {
			return nil, err
		}
	}
	owner, err := d.topic.Partition(ctx, d.number)
	if err != nil {
		return nil, err
	}
	switch base, _, _ := strings.Cut(entry, "."); {
	case entry == "stats":
		return d.lookupStats(ctx, owner, old)
	case entry == "cursors":
		return reuse(old, cursorsDir{d, owner}), nil
	case entry == "ctl":
		return reuse(old, ctlFile{d.topicRef, d}), nil
	case entry == "log.replica":
		return reuse(old, copyFile{d, owner}), nil
	case strings.HasPrefix(entry, conditionalPrefix):
		return d.lookupConditional(owner, entry, old)
	case strings.HasPrefix(entry, name.WithinPrefix):
		return d.lookupWithin(owner, entry, old)
	case entry == currentName:
		return d.lookupCurrent(ctx, user, owner, old)
	case base == segmentsName:
		return d.lookupSegments(ctx, owner, entry, old)
	case base == "log" || entry == "start" || entry == "end" || strings.HasPrefix(entry, "@"):
		return d.lookupRecords(ctx, user, owner, entry, old)
	}
	return nil, tree.ErrNotFound
}

func (d *partitionDir) lookupStats(ctx context.Context, owner backend.Partition, old tree.Node) (tree.Node, error) {
	status, err := owner.Status(ctx)
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(monitor.NewStats(status, d.Journal.Counts(d.path), d.Backend.IsRemote()))
	return reuse(old, textFile{newText(string(content)+"\n", status.Modified), d, true}), err
}

func (d *partitionDir) lookupRecords(ctx context.Context, user access.User, owner backend.Partition, entry string, old tree.Node) (tree.Node, error) {
	isListedOffset := entry == "start" || entry == "end"
	if isListedOffset {
		entry = "@" + entry + ".offset"
	}
	n, err := name.Parse(entry, time.Now(), suffixes)
	if err != nil {
		return nil, err
	}
	p, err := recordsOf(ctx, owner)
	if errors.Is(err, syscall.EACCES) && n.Log && !n.Follow && !format.Named(n.Format).ReadOnly {
		return reuse(old, unreadableLog{logName{d, n.Format}, owner}), nil
	}
	if err != nil {
		return nil, err
	}
	var found tree.Node
	err = p.withRange(ctx, n, func(wanted record.Range) (err error) {
		if n.OffsetOnly {
			found = reuse(old, textFile{newText(strconv.FormatInt(wanted.From, 10)+"\n", p.Modified()), d, isListedOffset})
			return checkRange(p, wanted)
		}
		d.warnIfDeleted(entry, p, wanted)
		switch {
		case n.Follow:
			found = reuse(old, followFile{d, p, entry})
			err = checkRange(p, wanted)
		case n.Log:
			found, err = lookupLog(ctx, logName{d, n.Format}, p, wanted, old)
		default:
			found, err = lookupRange(ctx, d, p, n.Format, wanted, user.Thread, old)
		}
		return err
	})
	return found, err
}

func checkRange(p records, wanted record.Range) error {
	r, err := view.NewRecordReader(p.Partition, wanted)
	if err == nil {
		r.Close()
	}
	return err
}

// warnIfDeleted puts a note in .errors if a range of time may lack records because they were deleted.
func (d *partitionDir) warnIfDeleted(entry string, p records, r record.Range) {
	if r.Period.Since == record.AllTime.Since || r.From == 0 || r.From != p.Start() {
		return
	}
	isEmpty := r.From == min(r.To, p.End())
	hasEndTime := r.Period.Until != record.AllTime.Until
	if isEmpty || hasEndTime {
		d.Journal.Report(d.path+"/"+entry, fault.New(syscall.ENODATA, "the records before @%d were deleted, so any of them that were in this time range are not shown", r.From))
	}
}

func (d *partitionDir) UnlinkAdvice(name string) string {
	switch {
	case name == "log":
		return fmt.Sprintf("`echo delete-before end > %s/ctl` deletes all of its records", d.path)
	case strings.HasPrefix(name, "@"):
		return d.deleteOlderAdvice()
	}
	return ""
}

func (d *partitionDir) deleteOlderAdvice() string {
	return fmt.Sprintf("records go only from the start: `echo delete-before OFFSET > %s/ctl` deletes all below OFFSET", d.path)
}
