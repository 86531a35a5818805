package node

import (
	"bytes"
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/engine/partition"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
)

// suffixes has the formats that may follow a file's name.
var suffixes = format.Suffixes()

// records is one partition's log, to be read, together with its owner, who takes all changes.
type records struct {
	*partition.Partition
	owner backend.Partition
}

var _ name.Log = records{}

// recordsOf waits until the log has every record that its owner has.
func recordsOf(ctx context.Context, owner backend.Partition) (records, error) {
	log, err := owner.Records(ctx)
	return records{log, owner}, err
}

// storedRecords returns one of the topic's partitions without waiting for a cluster, as restoring a node must.
func (r topicRef) storedRecords(number int) (records, error) {
	owner, err := r.topic.Partition(context.Background(), number)
	if err != nil {
		return records{}, err
	}
	log, err := owner.StoredRecords()
	return records{log, owner}, err
}

func (r records) CursorOffset(name string) (int64, error) {
	cursor, err := r.owner.Cursor(name)
	return cursor.Offset, err
}

func (r records) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	return r.owner.OffsetAt(ctx, timestamp)
}

// overtaken returns a test for errors that may mean that the cleaner removed records just after a name was
// resolved to them. It is then worth resolving the name again. from is where the name starts.
func overtaken(from name.Point) func(error) bool {
	return func(err error) bool {
		return errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ERANGE) && from.Moves()
	}
}

// withRange resolves a name to offsets, and calls use with them. If retention deletes those offsets
// in between, and the name moves with the partition's start, it does both again.
func (r records) withRange(ctx context.Context, n name.Name, use func(record.Range) error) error {
	var start int64
	startHasMoved := func(err error) bool { return overtaken(n.From)(err) && n.From.Moves() && r.Start() != start }
	return tree.RetryWhile(startHasMoved, func() error {
		start = r.Start()
		wanted, err := n.Range(ctx, r, time.Now())
		if err != nil {
			return err
		}
		return use(wanted)
	})
}

// recordsDir is a directory whose files show records, or tell about them: a partition's, or keys.
type recordsDir interface {
	ref() topicRef
	// recordsRights returns the rights that those files obey.
	recordsRights() access.Rights
	// readsPath returns the partition or topic in whose metrics their reads are counted.
	readsPath() string
}

// readCounter counts, for the metrics, what the reader of one open file is given.
type readCounter struct {
	reads *backend.Reads
	// hasLines means that each line is one record. In other formats only the bytes are counted.
	hasLines bool
}

func (m *mount) newReadCounter(path, formatName string) readCounter {
	return readCounter{m.commons.ReadsOf(path), formatName != format.Batches.Name && formatName != format.Raw.Name}
}

func (c readCounter) count(p []byte) { c.countReply(tree.BytesReply(p), 0) }

// countReply is given the number of lines in the reply, or 0 if they have yet to be counted.
func (c readCounter) countReply(reply tree.Reply, lines int) {
	c.reads.Bytes.Add(int64(reply.Size))
	if !c.hasLines {
		return
	}
	if lines == 0 {
		lines = countLines(reply.Bytes)
	}
	c.reads.Records.Add(int64(lines))
}

func countLines(p []byte) int { return bytes.Count(p, []byte{'\n'}) }
