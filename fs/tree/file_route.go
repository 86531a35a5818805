package tree

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"topicfs/engine"
	"topicfs/engine/segmentset"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/fault"
)

// routeFile is the writing side of a topic's log. Under log.kv or log.jsonl it spreads records over the
// partitions. Under plain log, each open file keeps to one.
type routeFile struct {
	t      *Tree
	topic  backend.Topic
	format *format.Format
}

// routing is what the open files that route into one topic share.
type routing struct {
	keyless atomic.Uint32 // whose turn it is to get a record with no key
	files   atomic.Uint32 // whose turn it is to get an open file of plain lines
	table   atomic.Pointer[routeTable]
}

// routeTable is what routing must know of all of a topic's partitions. That is costly to
// find, so it is kept until they change. A table itself never changes.
type routeTable struct {
	topic         backend.Topic
	layoutChanges int64
	count         int
	numbers       []int
	newest        int64 // the highest of the partitions' serial numbers
	// rights gives only what every partition's log gives.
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
	t := &routeTable{topic: f.topic, layoutChanges: changes, count: len(numbers), numbers: numbers, newest: engine.NoSerial}
	for _, number := range numbers {
		t.newest = max(t.newest, f.topic.Serial(number))
	}
	t.rights = f.commonRights(numbers) // This comes last, so that it covers every partition up to newest.
	if len(numbers) == 0 || numbers[len(numbers)-1] != len(numbers)-1 {
		t.missing = fault.New(syscall.EINVAL, "routing needs the partitions 0 to N-1, and the topic has %v; mkdir the missing ones", numbers[:min(len(numbers), 20)])
	}
	shared.table.Store(t)
	return t
}

func (f *routeFile) commonRights(numbers []int) (common rights) {
	if len(numbers) == 0 {
		return f.t.stored(f.topic.Name()+"/log", modeReadWrite)
	}
	for i, number := range numbers {
		r := f.t.logRights(f.topic.Name(), number)
		if i == 0 {
			common = r
		}
		common = common.limitedBy(r)
	}
	return common
}

// logRights gives what a partition's log gives to those whom its directory lets in.
func (t *Tree) logRights(topic string, partition int) rights {
	path := fmt.Sprintf("%s/%d", topic, partition)
	log, dir := t.stored(path+"/log", modeReadWrite), t.stored(path, modeDir)
	dir.bits = dir.bits & 0o111 * 0o6
	limited := log.limitedBy(dir)
	if dir.owner != log.owner { // modes cannot tell whether it lets them in, and a chown of log meant them to write
		limited.bits |= log.bits & 0o220
	}
	return limited
}

// limitedBy takes from r what other does not give. Between different owners, only what all may do is sure.
func (r rights) limitedBy(other rights) rights {
	if other.owner != r.owner {
		other.bits = other.bits & (other.bits >> 3) & (other.bits >> 6) & 0o7 * 0o111
	}
	r.bits &= other.bits & 0o666
	return r
}

func (f *routeFile) sync() error {
	var failure error
	for _, number := range f.table().numbers {
		p, err := f.topic.Partition(context.Background(), number)
		if err == nil {
			err = p.Sync()
		}
		failure = errors.Join(failure, err)
	}
	return failure
}

// newHandle returns a writer whose routes are yet to be granted, or restored.
func (f *routeFile) newHandle() *appendHandle {
	h, keyless := new(appendHandle), &f.routing().keyless
	r := &openRoutes{file: f, progress: &h.progress, unsynced: map[backend.Partition]ingest.Sink{}}
	if f.format == format.Text {
		h.target, h.writer = r, ingest.NewLines(r.ownPartition)
		return h
	}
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
	granted  grant
	own      int // the partition that takes plain lines
}

// grant says which partitions an open file may write to. It is a plain value.
type grant struct {
	// rights is who could open the file.
	rights rights
	// newest is a serial number. The partitions up to it are granted for good, whatever chmod does later.
	// One that was made since must let in all who could open the file.
	newest int64
}

// start is for a file that has just been opened. lookedUp is from before the kernel checked the opener's
// rights, so that a partition which was made in between does not pass unchecked.
func (r *openRoutes) start(lookedUp grant) error {
	table := r.file.table()
	if r.file.format != format.Text && table.missing != nil {
		return table.missing
	}
	if table.count == 0 {
		return fault.New(syscall.EINVAL, "the topic has no partition; mkdir 0")
	}
	if r.file.format == format.Text {
		r.own = table.numbers[(r.file.routing().files.Add(1)-1)%uint32(table.count)]
	}
	r.granted = lookedUp
	if err := r.admitNewPartitions(table); err != nil {
		return err
	}
	r.granted.rights = table.rights
	return nil
}

// admitNewPartitions extends the grant to all of a table's partitions that the file can write to, or refuses.
func (r *openRoutes) admitNewPartitions(table *routeTable) error {
	if table.newest <= r.granted.newest {
		return nil
	}
	numbers := table.numbers
	if r.file.format == format.Text {
		numbers = []int{r.own}
	}
	for _, number := range numbers {
		if err := r.checkGrant(number); err != nil {
			return err
		}
	}
	r.granted.newest = table.newest
	return nil
}

func (r *openRoutes) checkGrant(number int) error {
	if r.file.topic.Serial(number) <= r.granted.newest {
		return nil
	}
	writers := r.granted.rights.bits & 0o222
	admitted := r.granted.rights.limitedBy(r.file.t.logRights(r.file.topic.Name(), number))
	if admitted.bits&writers != writers {
		return fault.New(syscall.EACCES, "the topic has a new partition %d with another owner or mode; open the file again", number)
	}
	return nil
}

func (r *openRoutes) carry(c *stash.Codec) {
	stash.Numbers(c, &r.own)
	stash.Numbers(c, &r.granted.newest)
	r.granted.rights.carry(c)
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
	if table.missing != nil {
		return 0, table.missing
	}
	return table.count, r.admitNewPartitions(table)
}

// ownPartition is where plain lines go.
func (r *openRoutes) ownPartition() (ingest.Sink, error) {
	if err := r.admitNewPartitions(r.file.table()); err != nil {
		return nil, err
	}
	return r.partition(r.own)
}

// partition checks the grant again, since the partition may have been made anew since it was admitted.
func (r *openRoutes) partition(number int) (ingest.Sink, error) {
	p, err := r.file.topic.Partition(context.Background(), number)
	if errors.Is(err, engine.ErrNoPartition) {
		return nil, fault.Of(segmentset.ErrRemoved, "partition %s/%d was removed", r.file.topic.Name(), number)
	}
	if err != nil {
		return nil, err
	}
	if r.unsynced[p] == nil {
		if err := r.checkGrant(number); err != nil {
			return nil, err
		}
		r.unsynced[p] = r.progress.sink(number, p)
	}
	return r.unsynced[p], nil
}

// sync covers only the partitions that this file has used since its last sync.
func (r *openRoutes) sync() (err error) {
	for p := range r.unsynced {
		err = errors.Join(err, p.Sync())
	}
	clear(r.unsynced)
	return err
}
