package tree

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/fault"
	"topicfs/internal/format"
	"topicfs/internal/ingest"
	"topicfs/internal/stash"
)

// routeFile is a topic's log.kv or log.jsonl, which spreads records over the partitions.
type routeFile struct {
	t      *Tree
	topic  backend.Topic
	format *format.Format
}

var _ recordFile = (*routeFile)(nil)

func (*routeFile) mode() uint32 { return modeWriteOnly }

func (f *routeFile) stat(context.Context) (int64, time.Time, error) {
	return 0, f.topic.Modified(), nil
}

// routing is what the open files that route into one topic share.
type routing struct {
	keyless atomic.Uint32 // whose turn it is to get a record with no key
	table   atomic.Pointer[routeTable]
}

// routeTable is what routing must know of all of a topic's partitions. That is costly to
// find, so it is kept until they change. A table itself never changes.
type routeTable struct {
	topic         backend.Topic
	layoutChanges int64
	count         int
	// rights lets only those write who may write to every partition's log.
	rights rights
	// missing is the refusal to route, if the partitions are not numbered 0 to N-1.
	missing error
}

func (f *routeFile) routing() *routing {
	shared, ok := f.t.routing.Load(f.topic.Name())
	if !ok {
		shared, _ = f.t.routing.LoadOrStore(f.topic.Name(), new(routing))
	}
	return shared.(*routing)
}

func (f *routeFile) table() *routeTable {
	shared, changes := f.routing(), f.t.layoutChanges.Load()
	// A cluster's partitions can also be added from elsewhere.
	if t := shared.table.Load(); t != nil && t.topic == f.topic && t.layoutChanges == changes && t.count == f.topic.PartitionCount() {
		return t
	}
	numbers := f.topic.Partitions()
	t := &routeTable{topic: f.topic, layoutChanges: changes, count: len(numbers), rights: f.commonRights(numbers)}
	if len(numbers) == 0 || numbers[len(numbers)-1] != len(numbers)-1 {
		t.missing = fault.New(syscall.EINVAL, "routing needs the partitions 0 to N-1, and the topic has %v; mkdir the missing ones", numbers[:min(len(numbers), 20)])
	}
	shared.table.Store(t)
	return t
}

func (f *routeFile) commonRights(numbers []int) (common rights) {
	if len(numbers) == 0 {
		return f.t.stored(f.topic.Name()+"/log", modeWriteOnly)
	}
	for i, number := range numbers {
		r := f.t.stored(fmt.Sprintf("%s/%d/log", f.topic.Name(), number), modeReadWrite)
		if i == 0 {
			common = r
		} else if r.owner != common.owner && r.bits&0o222 != 0o222 {
			r.bits = 0
		}
		common.bits &= r.bits & 0o222
	}
	return common
}

func (f *routeFile) sync() error {
	table := f.table()
	if table.missing != nil {
		return table.missing
	}
	var failure error
	for number := range table.count {
		p, err := f.topic.Partition(context.Background(), number)
		if err == nil {
			err = p.Sync()
		}
		failure = errors.Join(failure, err)
	}
	return failure
}

func (f *routeFile) open(flags Flags) (handle, error) {
	if err := checkWriteOnly(flags); err != nil {
		return nil, err
	}
	h, granted := f.reopen().(*appendHandle), f.table()
	r := h.target.(*openRoutes)
	r.grantedCount, r.grantedRights = granted.count, granted.rights
	return h, granted.missing
}

func (f *routeFile) reopen() handle {
	h, keyless := new(appendHandle), &f.routing().keyless
	r := &openRoutes{file: f, progress: &h.progress, unsynced: map[backend.Partition]ingest.Sink{}}
	h.target, h.writer = r, ingest.NewRouter(ingest.Routes{
		Count:     func() (int, error) { return h.progress.partitionCount(r.count) },
		Partition: r.partition,
		TakeTurn:  func() uint32 { return h.progress.turn(keyless.Add(1) - 1) },
		PeekTurn:  keyless.Load,
	}, f.format)
	return h
}

// openRoutes is the partitions as one open file may use them. OpenFile.mu guards it.
type openRoutes struct {
	file     *routeFile
	progress *progress
	unsynced map[backend.Partition]ingest.Sink
	// These are the table's as it was at the open, or when a partition was last added.
	grantedCount  int
	grantedRights rights
}

func (r *openRoutes) carry(c *stash.Codec) {
	stash.Numbers(c, &r.grantedCount)
	stash.Numbers(c, &r.grantedRights.uid, &r.grantedRights.gid, &r.grantedRights.bits)
}

func (r *openRoutes) logEnd(number int) (int64, error) {
	p, err := r.file.topic.Partition(context.Background(), number)
	if err != nil {
		return 0, err
	}
	return logEndOf(p)
}

func (r *openRoutes) count() (int, error) {
	table := r.file.table()
	if table.missing == nil && table.count != r.grantedCount {
		if table.rights != r.grantedRights {
			return 0, fault.New(syscall.EACCES, "the topic has a new partition with another owner or mode; open the file again")
		}
		r.grantedCount = table.count
	}
	return table.count, table.missing
}

func (r *openRoutes) partition(number int) (ingest.Sink, error) {
	p, err := r.file.topic.Partition(context.Background(), number)
	if err == nil && r.unsynced[p] == nil {
		r.unsynced[p] = r.progress.sink(number, p)
	}
	return r.unsynced[p], err
}

// sync covers only the partitions that this file has used since its last sync.
func (r *openRoutes) sync() (err error) {
	for p := range r.unsynced {
		err = errors.Join(err, p.Sync())
	}
	clear(r.unsynced)
	return err
}
