package tree

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
)

// partitionDir holds the names that show one partition. Its listing leaves out the names
// that would make grep -r see a record twice, or block. Its fields never change.
type partitionDir struct {
	t      *Tree
	topic  backend.Topic
	number int
	serial int64
}

var (
	_        directory = (*partitionDir)(nil)
	suffixes           = format.Suffixes()
)

func (*partitionDir) mode() uint32 { return modeDir }

func (d *partitionDir) path() string { return d.topic.Name() + "/" + strconv.Itoa(d.number) }

func (d *partitionDir) stat(context.Context) (int64, time.Time, error) {
	return 0, d.topic.PartitionModified(d.number), nil
}

func (d *partitionDir) list(context.Context) ([]DirEntry, error) {
	return []DirEntry{fileEntry("log"), fileEntry("start"), fileEntry("end"), fileEntry("stats"), dirEntry("cursors")}, nil
}

func (d *partitionDir) lookup(ctx context.Context, entry string, old node) (node, error) {
	owner, err := d.topic.Partition(ctx, d.number)
	if err != nil {
		return nil, err
	}
	switch entry {
	case "stats":
		stats, err := d.stats(ctx, owner)
		return reuse(old, stats), err
	case "cursors":
		return reuse(old, cursorsDir{d.t, owner, d.path()}), nil
	case "log.replica":
		return reuse(old, copyFile{d.t, owner}), nil
	case "ctl":
		return reuse(old, ctlFile{d.t, owner}), nil
	}
	if strings.HasPrefix(entry, conditionalPrefix) {
		return d.lookupConditional(owner, entry, old)
	}
	if format, ok := segmentsFormat(entry); ok {
		_, err := owner.Records(ctx) // on a cluster, this starts the fetching that watchers wait for
		return reuse(old, segmentsDir{d.t, owner, format, d.path() + "/" + entry}), err
	}
	n, err := parseEntry(entry)
	if err != nil {
		return nil, err
	}
	p, err := recordsOf(ctx, owner)
	if f := format.Named(n.Format); isDenied(err) && n.Log && !n.Follow && !f.ReadOnly {
		return reuse(old, unreadableLog{d.t, owner, f}), nil
	} else if err != nil {
		return nil, err
	}
	return withRange(ctx, p, n, func(r record.Range) (node, error) {
		if n.OffsetOnly {
			return reuse(old, offsetFile(p, r.From)), checkRange(p, r)
		}
		if note := explainDeleted(p.Partition, r); note != nil {
			d.t.journal.Report(d.path()+"/"+entry, note)
		}
		if n.Follow {
			return reuse(old, followFile{d.t, p, entry}), checkRange(p, r)
		}
		return lookupView(ctx, p, n.Format, n.Log, r, old)
	})
}

// hasGrownLately waits for nothing. A minute is longer than a round of nudges and a restart take.
func (d *partitionDir) hasGrownLately() bool {
	topic, err := d.t.store.Topic(d.topic.Name())
	if err != nil {
		return false
	}
	log := topic.LoadedPartition(d.number)
	return log != nil && log.Start() < log.End() && time.Since(log.Modified()) < time.Minute
}

func parseEntry(entry string) (name.Name, error) {
	if entry == "start" || entry == "end" {
		entry = "@" + entry + ".offset"
	} else if entry != "log" && !strings.HasPrefix(entry, "log.") && !strings.HasPrefix(entry, "@") {
		return name.Name{}, errNotFound
	}
	return name.Parse(entry, time.Now(), suffixes)
}

func offsetFile(p records, offset int64) textFile {
	return textFile{strconv.FormatInt(offset, 10) + "\n", p.Modified(), modeReadOnly}
}

// records is a partition to read, and its owner, who takes all changes.
type records struct {
	*partition.Partition
	owner backend.Partition
}

func recordsOf(ctx context.Context, owner backend.Partition) (records, error) {
	log, err := owner.Records(ctx)
	return records{log, owner}, err
}

func (r records) CursorOffset(name string) (int64, error) {
	cursor, err := r.owner.Cursor(name)
	return cursor.Offset, err
}

func (r records) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	return r.owner.OffsetAt(ctx, timestamp)
}

// withRange resolves a name to offsets, and calls use with them. If retention deletes
// those offsets in between, and the name moves with the start, it tries again.
func withRange[T any](ctx context.Context, p records, n name.Name, use func(record.Range) (T, error)) (T, error) {
	for {
		start := p.Start()
		r, err := n.Range(ctx, p, time.Now())
		var result T
		if err == nil {
			result, err = use(r)
		}
		overtaken := errors.Is(err, syscall.ERANGE) || errors.Is(err, syscall.ESTALE)
		if !overtaken || !n.From.Moves() || p.Start() == start {
			return result, err
		}
	}
}

func checkRange(p records, wanted record.Range) error {
	r, err := view.NewRecordReader(p.Partition, wanted)
	if err == nil {
		r.Close()
	}
	return err
}
