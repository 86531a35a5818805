package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

// In place of a time, these ask ListOffsets for a partition's end and for its start.
const (
	latest   = -1
	earliest = -2
)

// Kafka's isolation levels.
const (
	readUncommitted = 0
	readCommitted   = 1
)

var (
	errNoLeader  = errors.New("the partition has no leader")
	errStale     = errors.New("serving a stale replica, which may lack the latest records")
	errThrottled = errors.New("a quota of the cluster makes this client wait")
)

type leader struct{ broker, epoch int32 }

// remotePartition is one of the cluster's partitions. c, topic and number never change.
type remotePartition struct {
	c      *Cluster
	topic  *topic
	number int

	// Guarded by c.mu.
	leader   leader              // its broker is -1 while there is none
	replica  *replica            // nil until its first use
	warnedAt map[error]time.Time // when each kind of warning was last given
	// spareHolders has, by group, the holder whose transaction was the last to move the cursor, while it is idle.
	spareHolders map[string]*holder
	// timedOut has the groups whose last transaction here has timed out.
	timedOut map[string]bool
	// stuckCursors has, by group, the offset at which a transaction that does not end was last seen to hold the cursor.
	stuckCursors map[string]int64

	openMu sync.Mutex // held while a replica is opened or rebuilt, so that only one exists
	// plainProducer sends the appends that are in no transaction.
	plainProducer producer
}

func (t *topic) newPartition(number int) *remotePartition {
	return &remotePartition{
		c: t.c, topic: t, number: number, leader: leader{-1, -1}, warnedAt: map[error]time.Time{},
		spareHolders: map[string]*holder{}, timedOut: map[string]bool{}, stuckCursors: map[string]int64{},
	}
}

func (p *remotePartition) path() string { return p.topic.path(p.number) }

func (p *remotePartition) currentLeader() (leader, [16]byte) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	return p.leader, p.topic.id
}

// warn reports a kind of trouble, at most once a minute.
func (p *remotePartition) warn(kind error, causes ...error) {
	p.c.mu.Lock()
	due := time.Since(p.warnedAt[kind]) > time.Minute
	if due {
		p.warnedAt[kind] = time.Now()
	}
	p.c.mu.Unlock()
	for _, cause := range causes {
		kind = fmt.Errorf("%w: %w", kind, cause)
	}
	if due {
		p.c.opts.Report(p.path(), kind)
	}
}

// askLeader runs request against the leader. After a retriable error it refreshes the metadata and tries
// again, until ctx ends.
func (p *remotePartition) askLeader(ctx context.Context, request func(leader) error) error {
	var previous error
	for {
		if err := p.topic.checkExists(); err != nil {
			return err
		}
		err := errNoLeader
		if l, _ := p.currentLeader(); l.broker >= 0 {
			err = request(l)
			if err == nil {
				return nil
			}
			if ctx.Err() != nil {
				return cmp.Or(previous, err) // The previous error says more than the time-out does.
			}
		}
		previous = err
		if !isRetriable(err) || sleep(ctx, retryPause/4) != nil {
			return err
		}
		if down := p.c.refresh(ctx, p.topic.name); down != nil && ctx.Err() == nil {
			return down
		}
	}
}

// listOffset returns the first offset at a time or later, or -1 if there is none.
func (p *remotePartition) listOffset(ctx context.Context, timestamp int64) (int64, error) {
	return p.listOffsetAs(ctx, timestamp, readUncommitted)
}

func (p *remotePartition) listOffsetAs(ctx context.Context, timestamp int64, isolation int8) (offset int64, err error) {
	err = p.askLeader(ctx, func(l leader) error {
		part := kmsg.NewListOffsetsRequestTopicPartition()
		part.Partition = int32(p.number)
		part.Timestamp = timestamp
		part.CurrentLeaderEpoch = l.epoch
		request := kmsg.NewPtrListOffsetsRequest()
		request.ReplicaID, request.IsolationLevel = -1, isolation
		request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.topic.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
		response, err := request.RequestWith(ctx, p.c.client.Broker(int(l.broker)))
		if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return errNoAnswer
		}
		offset = response.Topics[0].Partitions[0].Offset
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	})
	return offset, err
}

var errNoAnswer = errors.New("the broker's answer leaves the partition out")

func (p *remotePartition) bounds(ctx context.Context) (start, end int64, err error) {
	start, err = p.listOffset(ctx, earliest)
	if err == nil {
		end, err = p.listOffset(ctx, latest)
	}
	return start, end, err
}

// OffsetAt looks a time up in the replica. It fails with ERANGE if the cluster's first record from that
// time is older than the replica's start.
func (p *remotePartition) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	r, err := p.openReplica()
	if err != nil {
		return 0, err
	}
	offset, err := r.log.OffsetAt(ctx, timestamp)
	hint := p.c.opts.StartHint()
	if err != nil || hint == "" {
		return offset, err
	}
	var theirs int64
	err = p.topic.ask(ctx, "look the time up", func(ctx context.Context) (err error) {
		theirs, err = p.listOffset(ctx, max(timestamp, 0))
		return err
	})
	if err != nil && !isOutage(err) {
		return 0, interruptedOr(ctx, err)
	}
	if start := r.log.Start(); err == nil && theirs >= 0 && theirs < start {
		return 0, fault.New(syscall.ERANGE, "that time is at offset %d, before the replica's start at @%d; %s", theirs, start, hint)
	}
	return offset, nil
}

// Status opens no replica, so that asking for every partition's status does not copy the whole cluster.
func (p *remotePartition) Status(ctx context.Context) (backend.Status, error) {
	p.c.mu.Lock()
	r := p.replica
	p.c.mu.Unlock()
	status := backend.Status{Modified: p.topic.firstSeen}
	status.FirstTimestamp, status.LastTimestamp = -1, -1
	var start, end int64
	stale := p.c.askOnce("reach the partition", func(ctx context.Context) (err error) {
		isolation := int8(readCommitted)
		if p.c.opts.ReadUncommitted {
			isolation = readUncommitted
		}
		start, err = p.listOffset(ctx, earliest)
		if err == nil {
			end, err = p.listOffsetAs(ctx, latest, isolation)
		}
		return err
	})
	var err error
	if log := p.storedLog(); log != nil && (r != nil || stale != nil) {
		status, err = backend.StatusOf(ctx, log, p.c.cleaner, p.c.store.Transactions())
	} else {
		status.Start, status.End = start, end
	}
	if stale == nil {
		status.InCluster = &backend.Bounds{Start: start, End: end}
	}
	if stale == nil && r != nil {
		stale = r.state().lastErr
	}
	if last := p.plainProducer.fault.Load(); last != nil {
		status.WriteFault = cmp.Or(*last, status.WriteFault)
	}
	status.Stale = stale
	return status, err
}

// storedLog returns the partition's log in the local store, or nil if it has none from this topic.
func (p *remotePartition) storedLog() *partition.Partition {
	if local, err := p.c.store.Topic(p.topic.name); err == nil && local.Origin() == p.topic.origin {
		if log, err := local.Partition(p.c.ctx, p.number); err == nil {
			return log
		}
	}
	return nil
}

func (p *remotePartition) Copier() (func([]byte) (int, int, error), error) {
	return nil, fault.New(syscall.EPERM, "Kafka gives the offsets itself; write to log.batches instead")
}

// Sync has nothing to do: a write returns only once Kafka's in-sync replicas have it.
func (p *remotePartition) Sync() error { return nil }

func (p *remotePartition) Roll() error {
	return fault.New(syscall.EPERM, "Kafka rolls its segments by itself; set segment.bytes or segment.ms in the topic's config")
}

func (p *remotePartition) AbortTransactions() error {
	return fault.New(syscall.EPERM, "Kafka ends its transactions by itself")
}

// Clean cleans the replica. Kafka's own cleaner cannot be told to run.
func (p *remotePartition) Clean(ctx context.Context) error {
	log, err := p.Records(ctx)
	if err != nil {
		return err
	}
	_, _, _ = p.topic.describe() // If this fails, the last known settings apply.
	return p.c.cleaner.Clean(ctx, log)
}

func (p *remotePartition) offsets(offset int64) kadm.Offsets {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: p.topic.name, Partition: int32(p.number), At: offset, LeaderEpoch: -1})
	return offsets
}

func (p *remotePartition) DeleteBefore(offset int64) error {
	err := p.c.askOnce(fmt.Sprintf("delete the records before %d", offset), func(ctx context.Context) error {
		if start, err := p.listOffset(ctx, earliest); err != nil || offset <= start {
			return err
		}
		responses, err := p.c.admin.DeleteRecords(ctx, p.offsets(offset))
		return errors.Join(err, responses.Error())
	})
	if err == nil {
		_, err = p.Records(p.c.ctx)
	}
	return err
}
