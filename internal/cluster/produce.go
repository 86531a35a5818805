package cluster

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/fault"
	"topicfs/internal/record"
)

// answerGrace is extra time, after a write's time-out, for the attempt under way to get its answer.
// Without the answer, the write's outcome would be unknown.
const answerGrace = 2 * time.Second

// producer is a partition's idempotent producer. It has one batch under way at a
// time, and sends it again under the same sequence number until it has an answer.
// franz-go's own producer takes only records, and would compress batches anew.
type producer struct {
	mu        sync.Mutex       // guards the next three fields, and is held until the batch is answered
	identity  *record.Producer // nil when the next attempt must ask for a new producer id
	sequence  int32
	lastStamp int64 // keeps the timestamps that send gives from going backwards
	// fault is the result of the last batch that was not refused for its content or size. Only produce
	// writes it, and Status reads it without mu.
	fault atomic.Pointer[error]
}

// produce returns once the cluster has the batch, with the offset after it if the broker tells that. The
// caller holds p.producer.mu.
func (p *partition) produce(batch record.Batch) (end int64, err error) {
	defer func() {
		if errno := fault.Errno(err); errno != syscall.EINVAL && errno != syscall.EMSGSIZE {
			p.producer.fault.Store(new(err))
		}
	}()
	timeout := cmp.Or(p.c.opts.WriteTimeout, defaultWriteTimeout)
	ctx, cancel := context.WithTimeout(p.c.ctx, timeout)
	defer cancel()
	attempts, cancelAttempts := context.WithTimeout(p.c.ctx, min(timeout, math.MaxInt64-answerGrace)+answerGrace)
	defer cancelAttempts()
	pr, mayBeStored := &p.producer, false
	for {
		var base int64
		var sent bool
		base, sent, err = p.produceOnce(attempts, batch)
		refusal, refused := errors.AsType[*kerr.Error](err)
		if err == nil || refusal == kerr.DuplicateSequenceNumber {
			pr.sequence = (pr.sequence + batch.Count()) & math.MaxInt32
			return base + int64(batch.Count()), nil
		}
		// A lost answer, or one of these errors, can come after the leader has appended the batch.
		mayBeStored = mayBeStored || sent && (!refused || refusal == kerr.RequestTimedOut || refusal == kerr.NotLeaderForPartition ||
			refusal == kerr.NotEnoughReplicasAfterAppend || refusal == kerr.KafkaStorageError || refusal == kerr.UnknownServerError)
		forgotten := refusal == kerr.UnknownProducerID || refusal == kerr.OutOfOrderSequenceNumber || refusal == kerr.InvalidProducerEpoch
		if forgotten && !mayBeStored {
			pr.identity = nil
		} else if refused && (!refusal.Retriable || refusal == kerr.CorruptMessage) || errors.Is(err, syscall.ESTALE) {
			break
		}
		if sleep(ctx, retryPause/4) != nil {
			break
		}
		if p.c.refresh(ctx, p.topic.name) != nil {
			_ = sleep(ctx, retryPause)
		}
	}
	if mayBeStored {
		pr.identity = nil // or the broker could take the next batch for a repeat of this one
		return 0, fault.New(syscall.EIO, "the outcome is unknown: the cluster may or may not have stored the %d records from here on; look before you write them again: %s", batch.Count(), err.Error())
	} else if errors.Is(err, syscall.ESTALE) {
		return 0, err
	} else if p.c.ctx.Err() != nil {
		return 0, fault.New(syscall.EIO, "it was not stored; the daemon stopped before the cluster took it: %s", err.Error())
	} else if ctx.Err() != nil {
		return 0, fault.New(syscall.EIO, "it was not stored; the cluster did not take it within %v: %s", timeout, err.Error())
	}
	return 0, fault.New(errnoOf(err), "it was not stored; the cluster refused it: %w", err)
}

// produceOnce makes one attempt. sent says that the batch may have reached a broker.
func (p *partition) produceOnce(ctx context.Context, batch record.Batch) (base int64, sent bool, err error) {
	pr := &p.producer
	if err := p.topic.checkExists(); err != nil {
		return 0, false, err
	}
	l, id := p.currentLeader()
	if down := p.c.unreachable(); down != nil || l.broker < 0 {
		return 0, false, cmp.Or(down, errNoLeader)
	}
	if pr.identity == nil {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.ProducerID, request.ProducerEpoch = -1, -1
		response, err := request.RequestWith(ctx, p.c.client)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return 0, false, err
		}
		pr.identity, pr.sequence = &record.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch}, 0
	}
	batch.SetProducer(*pr.identity, pr.sequence)

	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, int32(requestTimeout/time.Millisecond)
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: p.topic.name, TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Partition: int32(p.number), Records: batch},
	}}}
	response, err := request.RequestWith(ctx, p.c.client.Broker(int(l.broker)))
	if err != nil {
		dial, ok := errors.AsType[*net.OpError](err)
		return 0, !ok || dial.Op != "dial", err
	} else if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, true, errNoAnswer
	}
	answer := response.Topics[0].Partitions[0]
	err = kerr.ErrorForCode(answer.ErrorCode)
	if answer.ErrorMessage != nil {
		err = withMessage(err, *answer.ErrorMessage)
	}
	return answer.BaseOffset, true, err
}
