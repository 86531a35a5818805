package backend

import (
	"context"
	"syscall"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/ingest"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// Local is the backend of a store that owns its records.
type Local struct {
	*engine.Store
	Cleaner *cleaner.Cleaner
	Shared  *Commons // It may be nil if there is no listener.
}

var _ Backend = Local{}

func (l Local) Commons() *Commons                        { return l.Shared }
func (Local) LacksWritten(string) (bool, bool)           { return false, false }
func (Local) CheckFetching(string) error                 { return nil }
func (Local) IsRemote() bool                             { return false }
func (Local) AwaitWritten(context.Context, string) error { return nil }

func (l Local) Topics() []string {
	var names []string
	for _, t := range l.Store.Topics() {
		names = append(names, t.Name())
	}
	return names
}

func (l Local) Topic(name string) (Topic, error) {
	t, err := l.Store.Topic(name)
	return localTopic{t, l.Cleaner, l.Shared, l.Transactions()}, err
}

func (l Local) KnownTopic(name string) (Topic, bool) {
	t, err := l.Topic(name)
	return t, err == nil
}

func (l Local) Survey(context.Context) (all []Surveyed) {
	for _, t := range l.Store.Topics() {
		for _, number := range t.Partitions() {
			log := t.LoadedPartition(number)
			if log == nil {
				continue
			}
			s := Surveyed{Topic: t.Name(), Number: number, Log: log, Cleaner: l.Cleaner.Status(log), Cursors: map[string]int64{}}
			for _, name := range log.Cursors() {
				if cursor, err := log.Cursor(name); err == nil {
					s.Cursors[name] = cursor.Offset
				}
			}
			all = append(all, s)
		}
	}
	return all
}

func (l Local) CreateTopic(name string) error {
	_, err := l.Store.CreateTopic(name)
	return err
}

func (l Local) DropTopic(t Topic) error { return l.RemoveTopic(t.Name()) }

type localTopic struct {
	*engine.Topic
	cleaner      *cleaner.Cleaner
	commons      *Commons
	transactions *txn.Coordinator
}

func (t localTopic) Partition(ctx context.Context, number int) (Partition, error) {
	p, err := t.Topic.Partition(ctx, number)
	return localPartition{p, t.cleaner, t.commons, t.transactions}, err
}

// PartitionModified gives the time of the last append if that is known. The directory's own time changes whenever an index is
// saved, and tar then takes the partition for changed.
func (t localTopic) PartitionModified(number int) time.Time {
	if log := t.LoadedPartition(number); log != nil {
		return log.Modified()
	}
	return t.Topic.PartitionModified(number)
}

func (t localTopic) CreatePartition(number int, access engine.PartitionAccess) error {
	_, err := t.CreatePartitionWith(number, access)
	return err
}

func (t localTopic) Config() (map[string]string, error)           { return t.Topic.Config(), nil }
func (localTopic) CheckSetting(key, value string) (string, error) { return settings.Check(key, value) }

func (t localTopic) Stage(changes map[string]string) (func() error, error) {
	return func() error { return t.Topic.Stage(nil) }, t.Topic.Stage(changes)
}

type localPartition struct {
	*partition.Partition
	cleaner      *cleaner.Cleaner
	commons      *Commons
	transactions *txn.Coordinator
}

func (p localPartition) Records(context.Context) (*partition.Partition, error) {
	return p.Partition, nil
}
func (p localPartition) StoredRecords() (*partition.Partition, error) { return p.Partition, nil }
func (p localPartition) Cursors() ([]string, error)                   { return p.Partition.Cursors(), nil }
func (p localPartition) Clean(ctx context.Context) error              { return p.cleaner.Clean(ctx, p.Partition) }

func (p localPartition) Status(ctx context.Context) (Status, error) {
	return StatusOf(ctx, p.Partition, p.cleaner, p.transactions)
}

// StatusOf describes a partition of a store.
func StatusOf(ctx context.Context, p *partition.Partition, c *cleaner.Cleaner, transactions *txn.Coordinator) (Status, error) {
	stats, err := p.Stats(ctx)
	return Status{Stats: stats, Modified: p.Modified(), Cleaner: c.Status(p), CompactedTo: p.Compacted(), Transactions: transactions.OpenIn(p)}, err
}

func (p localPartition) WithObserver(o ingest.Observer) ingest.Sink {
	return p.Partition.WithObserver(o)
}

func (p localPartition) Copier() (func([]byte) (int, int, error), error) {
	return p.AppendCopy, nil
}

func (p localPartition) CheckCursor(offset int64) error {
	return p.Set().CheckRange(offset, record.NoEnd)
}

func (p localPartition) SetCursor(name string, offset int64) error {
	if err := p.checkNoGroup(name); err != nil {
		return err
	}
	return p.Partition.SetCursor(name, offset)
}

func (p localPartition) RemoveCursor(name string) error {
	if err := p.checkNoGroup(name); err != nil {
		return err
	}
	return p.Partition.RemoveCursor(name)
}

func (p localPartition) checkNoGroup(cursor string) error {
	if p.commons == nil {
		return nil
	}
	if hasMembers, _ := p.commons.UsersOf(cursor); hasMembers {
		return fault.New(syscall.EBUSY, "consumer group %s has live members; stop them, or use another name", cursor)
	}
	return nil
}

func (p localPartition) AbortTransactions() error { return p.transactions.AbortIn(p.Partition) }

func (p localPartition) Begin(_ context.Context, cursor string) (Transaction, error) {
	if err := p.checkNoGroup(cursor); err != nil {
		return nil, err
	}
	direct, err := p.transactions.Begin(p.Partition, cursor)
	return localTransaction{direct, p, cursor}, err
}

type localTransaction struct {
	*txn.Direct
	source localPartition
	cursor string
}

func (t localTransaction) Sink(p Partition) ingest.Sink {
	return t.Writer(p.(localPartition).Partition)
}

func (t localTransaction) Commit(_ context.Context, from, to int64) error {
	if err := t.source.checkNoGroup(t.cursor); err != nil {
		t.Abort()
		return err
	}
	return t.Direct.Commit(from, to)
}
