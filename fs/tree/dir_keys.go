package tree

import (
	"bytes"
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// keysDir has a file for each live key of a topic, which holds its latest value. It never changes.
type keysDir struct{ records topicRecords }

var _ directory = (*keysDir)(nil)

const (
	keysName = "keys"
	// longestKeyName is the most that every kernel lets a FUSE name have.
	longestKeyName = 1024
	// A larger value is not copied into its node, since the kernel remembers hundreds of those.
	largestCopiedValue = 16 << 10
)

func (*keysDir) mode() uint32 { return syscall.S_IFDIR | 0o555 }

func (d *keysDir) stat(context.Context) (int64, time.Time, error) {
	return 0, d.records.topic.Modified(), nil
}

func (d *keysDir) lookup(ctx context.Context, name string, old node) (found node, err error) {
	logs, err := d.records.logs(ctx)
	if err != nil {
		return nil, err
	}
	err = d.records.t.store.Keys().Latest(ctx, logs, format.KeyOfName(name), func(log *partition.Partition, r *record.Record) error {
		if len(r.Value) <= largestCopiedValue {
			found = reuse(old, textFile{string(r.Value), time.UnixMilli(max(r.Timestamp, 0)), modeReadOnly})
			return nil
		}
		owner, err := d.records.topic.Partition(ctx, int(r.Partition))
		if err != nil {
			return err
		}
		if found, err = lookupView(ctx, records{log, owner}, format.Raw.Name, false, record.Offsets(r.Offset, r.Offset+1), old); err != nil {
			return err
		}
		size, _, err := found.stat(ctx)
		if err == nil && size != int64(len(r.Value)) {
			return keys.ErrRecordGone
		}
		return err
	})
	if errors.Is(err, keys.ErrNoKey) {
		return nil, errNotFound
	}
	return found, err
}

// list is never called, as there can be too many keys to hold; see keyListing.
func (*keysDir) list(context.Context) ([]DirEntry, error) { return nil, nil }

// keyListing is an open keysDir. It reads the names from a table, a few at a time. OpenFile.mu guards it.
type keyListing struct {
	records topicRecords // as granted at the open
	table   *keys.Table  // nil until it is first listed
	reader  view.CompositeReader
}

func (l *keyListing) release() error {
	if l.reader != nil {
		l.reader.Close()
	}
	l.table, l.reader = nil, nil
	return nil
}

func (l *keyListing) carry(c *stash.Codec) {
	l.records.granted.carry(c)
	var name string
	if l.table != nil {
		name = l.table.Name()
	}
	if c.String(&name); !c.Reading() || name == "" {
		return
	}
	if topic, err := l.records.stored(); err == nil {
		if table, _ := topic.RestoreTable(name); table != nil {
			_ = l.use(table) // if it fails, so does the next listing
		}
	}
}

func (l *keyListing) use(table *keys.Table) error {
	reader, err := table.Open()
	if err == nil {
		_ = l.release() // cannot fail
		l.table, l.reader = table, reader
	}
	return err
}

// after returns some of the names that follow a position in the table, or none at its end. Each has the
// position after it, plus base. It reports whether it has made a new table.
func (l *keyListing) after(ctx context.Context, position, base uint64, path string) (entries []DirEntry, isNew bool, err error) {
	if isNew = position == 0 && l.table == nil; isNew {
		if l.table, l.reader, err = l.records.openTable(ctx, format.KeyNames.Name); err != nil {
			return nil, false, err
		}
	} else if l.table == nil {
		return nil, false, errGone
	}
	for buffer, midName := make([]byte, 16<<10), false; len(entries) == 0; {
		n, err := l.reader.ReadAt(ctx, buffer, int64(position))
		if n == 0 && errors.Is(err, io.EOF) {
			return nil, isNew, nil
		} else if n == 0 {
			return nil, isNew, err
		}
		text := buffer[:n]
		for name, rest, whole := bytes.Cut(text, []byte{'\n'}); whole; name, rest, whole = bytes.Cut(rest, []byte{'\n'}) {
			if position, text = position+uint64(len(name))+1, rest; midName || len(name) > longestKeyName {
				l.records.t.journal.Report(path, errLongKey)
			} else {
				entries = append(entries, DirEntry{Name: string(name), Mode: syscall.S_IFREG, Next: base + position})
			}
			midName = false
		}
		if len(text) == len(buffer) {
			position, midName = position+uint64(len(text)), true
		}
	}
	return entries, isNew, nil
}

var errLongKey = fault.New(syscall.ENAMETOOLONG, "keys whose names would pass %d bytes are not listed; latest.jsonl has them", longestKeyName)
