package node

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"syscall"
	"time"

	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// keysDir has a file for each live key of a topic, which holds the key's latest value.
type keysDir struct{ topicRef }

var (
	_ tree.Directory     = (*keysDir)(nil)
	_ tree.File          = (*keysDir)(nil)
	_ tree.Reopener      = (*keysDir)(nil)
	_ tree.Aggregator    = (*keysDir)(nil)
	_ tree.UnlinkAdviser = (*keysDir)(nil)
	_ recordsDir         = (*keysDir)(nil)
	_ tree.Pager         = (*keyListing)(nil)
	_ tree.Saver         = (*keyListing)(nil)
)

const (
	// longestKeyName is the longest name that every kernel lets a FUSE file have.
	longestKeyName = 1024
	// largestCopiedValue is the largest value that is copied into its node, since the kernel remembers hundreds of nodes.
	largestCopiedValue = 16 << 10
)

func (*keysDir) Traits() tree.Traits               { return tree.Traits{Mode: syscall.S_IFDIR | 0o555} }
func (d *keysDir) Rights() access.Rights           { return d.recordsRights().AsDirectory() }
func (d *keysDir) recordsRights() access.Rights    { return d.layout().rights }
func (d *keysDir) readsPath() string               { return d.topic.Name() }
func (d *keysDir) DependsOn(string) (string, bool) { return d.topic.Name(), true }

func (d *keysDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return 0, d.topic.Modified(), nil
}

func (d *keysDir) Lookup(ctx context.Context, user access.User, name string, old tree.Node) (found tree.Node, err error) {
	logs, err := d.logs(ctx)
	if err != nil {
		return nil, err
	}
	err = d.Store.Keys().Latest(ctx, logs, format.KeyOfName(name), func(log *partition.Partition, r *record.Record) error {
		if len(r.Value) <= largestCopiedValue {
			found = reuse(old, textFile{text: newText(string(r.Value), time.UnixMilli(max(r.Timestamp, 0))), dir: d})
			return nil
		}
		owner, err := d.topic.Partition(ctx, int(r.Partition))
		if err != nil {
			return err
		}
		found, err = lookupRange(ctx, d, records{log, owner}, format.Raw.Name, record.Offsets(r.Offset, r.Offset+1), user.Thread, old)
		if err != nil {
			return err
		}
		size, _, err := found.Stat(ctx, tree.Query{})
		if err == nil && size != int64(len(r.Value)) {
			return keys.ErrRecordGone
		}
		return err
	})
	if errors.Is(err, keys.ErrNoKey) {
		return nil, tree.ErrNotFound
	}
	return found, err
}

var plainKey = regexp.MustCompile(`^\w[\w.:@-]*$`)

// UnlinkAdvice gives a command to paste, so it uses base64 for any key that a shell or JSON might misread.
func (d *keysDir) UnlinkAdvice(name string) string {
	key := format.KeyOfName(name)
	field := fmt.Sprintf(`"key_base64":"%s"`, base64.StdEncoding.EncodeToString(key))
	if plainKey.Match(key) {
		field = fmt.Sprintf(`"key":"%s"`, key)
	}
	return fmt.Sprintf("a tombstone deletes the key: `echo '{%s,\"value\":null}' >> %s/log.jsonl`", field, d.topic.Name())
}

// keyListing is an open keysDir. It reads the names from a table that has one on each line, a few at a time.
type keyListing struct {
	file    *tree.OpenFile
	records topicRecords
	table   *keys.Table // It is nil until the first page is read.
	reader  view.CompositeReader
}

func (d *keysDir) Open(file *tree.OpenFile) (tree.Handle, error) {
	return &keyListing{file: file, records: d.records()}, nil
}

type savedKeyListing struct {
	Granted access.Rights `cbor:"granted,omitempty"`
	Table   string        `cbor:"table,omitempty"`
}

func (l *keyListing) Save() any {
	s := savedKeyListing{Granted: l.records.granted}
	if l.table != nil {
		s.Table = l.table.Name()
	}
	return s
}

// Reopen succeeds even if the table cannot be restored, so that the directory can still be listed from its start.
func (d *keysDir) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedKeyListing](saved)
	l := &keyListing{file: file, records: topicRecords{d.topicRef, s.Granted}}
	if s.Table != "" {
		l.restoreTable(s.Table)
	}
	return l, err
}

func (l *keyListing) restoreTable(name string) {
	topic, err := l.records.stored()
	if err != nil {
		return
	}
	table, _ := topic.RestoreTable(name)
	if table == nil {
		return
	}
	if reader, err := table.Open(); err == nil {
		l.table, l.reader = table, reader
	}
}

func (*keyListing) Closing() tree.Closing { return tree.CloseIsSlow }

func (l *keyListing) Release() error {
	l.Rewind()
	return nil
}

func (l *keyListing) Rewind() {
	if l.table != nil {
		l.reader.Close()
		l.table, l.reader = nil, nil
	}
}

var errLongKey = fault.New(syscall.ENAMETOOLONG, "keys whose names would pass %d bytes are not listed; latest.jsonl has them", longestKeyName)

func (l *keyListing) Page(ctx context.Context, position uint64) (entries []tree.DirEntry, err error) {
	if l.table == nil {
		if position > 0 {
			return nil, tree.ErrGone
		}
		table, reader, err := l.records.openTable(ctx, format.KeyNames.Name)
		if err != nil {
			return nil, err
		}
		l.table, l.reader = table, reader
		l.file.Save()
	}
	buffer := make([]byte, 16<<10)
	inLongName := false // The last read ended inside a name that is longer than the buffer.
	for len(entries) == 0 {
		n, err := l.reader.ReadAt(ctx, buffer, int64(position))
		if n == 0 && errors.Is(err, io.EOF) {
			return nil, nil
		}
		if n == 0 {
			return nil, err
		}
		wholeLines := buffer[:bytes.LastIndexByte(buffer[:n], '\n')+1]
		for line := range bytes.Lines(wholeLines) {
			position += uint64(len(line))
			name := line[:len(line)-1]
			if inLongName || len(name) > longestKeyName {
				l.records.Journal.Report(l.file.Entry().Path(), errLongKey)
			} else {
				entries = append(entries, tree.DirEntry{Name: string(name), Mode: syscall.S_IFREG, Next: position})
			}
			inLongName = false
		}
		if len(wholeLines) == 0 && n == len(buffer) {
			position += uint64(n)
			inLongName = true
		}
	}
	return entries, nil
}
