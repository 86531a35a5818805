package cluster

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/ingest"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

const (
	// answerGrace is extra time, after a write's time-out, for the attempt under way to get its answer.
	// Without the answer, the write's outcome would be unknown.
	answerGrace = 2 * time.Second
	// maxUnderWay is how many of a producer's batches a broker remembers, and so can tell from repeats.
	maxUnderWay = 5
	// rememberedFor is how long after an answer the broker is trusted to know the producer. One that does
	// not know it takes any sequence number, and so could store a batch after refusing the one before.
	rememberedFor = 10 * time.Second
)

// producer is a partition's idempotent producer. It sends a batch again under the same sequence number
// until it has an answer. franz-go's own producer takes only records, and would compress batches anew.
type producer struct {
	// transactionalID is set if the batches belong to transactions. The identity is then their holder's, and is never renewed.
	transactionalID *string

	mu         sync.Mutex       // guards all but fault, and is held until the batches are answered
	identity   *record.Producer // nil when the next attempt must ask for a new producer id
	sequence   int32
	answeredAt time.Time // when a batch of this identity was last taken
	lastStamp  int64     // keeps the timestamps that send gives from going backwards
	// smallTarget is the size at which to cut batches, since the cluster refused a larger one at refusedAt.
	smallTarget int
	refusedAt   time.Time
	// fault is the result of the last batch that was not refused for its content or size. Only produce
	// writes it, and Status reads it without mu.
	fault atomic.Pointer[error]
}

// delivery is how one attempt at one batch went.
type delivery struct {
	base int64 // its first offset, or -1 if the broker does not tell
	sent bool  // it may have reached a broker
	err  error
}

// mayBeStored is true unless the batch is sure not to be in the log. A lost answer, or one of
// these errors, can come after the leader has appended it.
func (d delivery) mayBeStored() bool {
	refusal, refused := errors.AsType[*kerr.Error](d.err)
	return d.sent && (!refused || refusal == kerr.RequestTimedOut || refusal == kerr.NotLeaderForPartition ||
		refusal == kerr.NotEnoughReplicasAfterAppend || refusal == kerr.KafkaStorageError || refusal == kerr.UnknownServerError)
}

// produce sends batches in order. It returns how many the cluster has, and the offset after them if the
// broker tells that. The caller holds p.producer.mu.
func (p appender) produce(batches ...record.Batch) (stored int, end int64, err error) {
	pr := p.producer
	timeout := cmp.Or(p.c.opts.WriteTimeout, defaultPatience)
	doubtful := 0 // The batches from stored up to this index have an unknown outcome.
	since := time.Now()
	for stored < len(batches) {
		if p.awaitProduceQuota() {
			since = time.Now()
		}
		var deliveries []delivery
		p.c.within(min(timeout-time.Since(since), math.MaxInt64-answerGrace)+answerGrace, func(ctx context.Context) {
			deliveries = p.deliver(ctx, batches[stored:])
		})
		for len(deliveries) > 0 && deliveries[0].err == nil {
			count := batches[stored].Count()
			pr.sequence = (pr.sequence + count) & math.MaxInt32
			pr.answeredAt = time.Now()
			since = time.Now()
			if base := deliveries[0].base; base >= 0 {
				end = base + int64(count)
			}
			deliveries = deliveries[1:]
			stored++
		}
		if len(deliveries) == 0 {
			continue
		}
		for i, d := range deliveries {
			if d.mayBeStored() {
				doubtful = max(doubtful, stored+i+1)
			}
		}
		cause := deliveries[0].err
		unsure := batches[stored:max(stored, doubtful)]
		if left := timeout - time.Since(since); !p.prepareRetry(cause, len(unsure) > 0, left) {
			err = p.explainFailure(cause, unsure, timeout)
			break
		}
	}
	if !isAboutRecord(err) && len(batches) > 0 {
		pr.fault.Store(new(err))
	}
	return stored, end, err
}

// isAboutRecord reports whether err refuses a record for its content or size, so that other records may still be taken.
func isAboutRecord(err error) bool {
	errno := fault.Errno(err)
	return errno == syscall.EINVAL || errno == syscall.EMSGSIZE
}

func (c *Cluster) within(limit time.Duration, work func(context.Context)) {
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	work(ctx)
}

// awaitProduceQuota reports whether it had to wait. That time does not count towards a write's time-out.
func (p *remotePartition) awaitProduceQuota() bool {
	l, _ := p.currentLeader()
	key := throttleKey{l.broker, kmsg.Produce}
	if !time.Now().Before(p.c.throttledUntil(key)) {
		return false
	}
	p.warn(errThrottled)
	return p.c.awaitThrottle(p.c.ctx, key) == nil
}

func isFinal(cause error) bool {
	return !isRetriable(cause) || errors.Is(cause, kerr.CorruptMessage) || errors.Is(cause, syscall.ESTALE)
}

// isForgotten reports whether the broker has lost track of the producer, which then needs a new id.
func isForgotten(cause error) bool {
	return errors.Is(cause, kerr.UnknownProducerID) || errors.Is(cause, kerr.OutOfOrderSequenceNumber) || errors.Is(cause, kerr.InvalidProducerEpoch)
}

// prepareRetry reports whether to send a batch again, and finds its leader if so.
func (p appender) prepareRetry(cause error, mayBeStored bool, left time.Duration) (retry bool) {
	if isForgotten(cause) && !mayBeStored && p.producer.transactionalID == nil {
		p.producer.identity = nil
	} else if isFinal(cause) {
		return false
	}
	p.c.within(left, func(ctx context.Context) {
		if err := sleep(ctx, retryPause/4); err != nil {
			return
		}
		retry = true
		if err := p.c.refresh(ctx, p.topic.name); err != nil {
			_ = sleep(ctx, retryPause)
		}
	})
	return retry
}

func (p appender) explainFailure(cause error, unsure []record.Batch, timeout time.Duration) error {
	switch {
	case len(unsure) > 0:
		p.producer.identity = nil // Under the same id, the broker could take the next batch for a repeat of one of these.
		var count int32
		for _, b := range unsure {
			count += b.Count()
		}
		return fault.Of(ingest.ErrOutcomeUnknown, "the outcome is unknown: the cluster may or may not have stored the %d records from here on; look before you write them again: %v", count, cause)
	case errors.Is(cause, syscall.ESTALE):
		return cause
	case p.c.ctx.Err() != nil:
		return fault.New(syscall.EIO, "it was not stored; the daemon stopped before the cluster took it: %v", cause)
	case !isFinal(cause):
		return fault.New(syscall.EIO, "it was not stored; the cluster did not take it within %v: %v", timeout, cause)
	}
	return fault.New(errnoOf(cause), "it was not stored; the cluster refused it: %w", cause)
}

// deliver makes one attempt at the first few batches, and at least at one. It does not wait for the answer
// to one before it sends the next.
func (p appender) deliver(ctx context.Context, batches []record.Batch) []delivery {
	pr := p.producer
	l, id := p.currentLeader()
	err := p.topic.checkExists()
	if err == nil {
		err = p.c.unreachable()
	}
	if err == nil && l.broker < 0 {
		err = errNoLeader
	}
	if err == nil && pr.identity == nil {
		err = p.askForIdentity(ctx)
	}
	if err != nil {
		return []delivery{{err: err}}
	}
	if time.Since(pr.answeredAt) > rememberedFor {
		batches = batches[:1]
	}
	deliveries := make([]delivery, min(len(batches), maxUnderWay))
	sequence := pr.sequence
	var sending sync.WaitGroup
	defer sending.Wait()
	for i := range deliveries {
		if pr.transactionalID != nil {
			batches[i].SetTransaction(*pr.identity)
		}
		batches[i].SetProducer(*pr.identity, sequence)
		sequence = (sequence + batches[i].Count()) & math.MaxInt32
		var written atomic.Bool
		// The next batch must not be sent before this one is on the connection, or has failed.
		settled, settle := context.WithCancel(context.Background())
		sending.Go(func() {
			defer settle()
			base, err := p.request(ctx, l, id, batches[i], func() {
				written.Store(true)
				settle()
			})
			deliveries[i] = delivery{base, written.Load(), err}
		})
		<-settled.Done()
		if !written.Load() {
			return deliveries[:i+1]
		}
	}
	return deliveries
}

func (p appender) askForIdentity(ctx context.Context) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.ProducerID, request.ProducerEpoch = -1, -1
	response, err := request.RequestWith(ctx, p.c.client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return err
	}
	pr := p.producer
	pr.identity = &record.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch}
	pr.sequence = 0
	pr.answeredAt = time.Time{}
	return nil
}

func (p appender) request(ctx context.Context, l leader, id [16]byte, batch record.Batch, onWrite func()) (base int64, err error) {
	request := kmsg.NewPtrProduceRequest()
	request.TransactionID = p.producer.transactionalID
	request.Acks = -1
	request.TimeoutMillis = int32(requestTimeout / time.Millisecond)
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: p.topic.name, TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Partition: int32(p.number), Records: batch},
	}}}
	capped := streamed{Request: request, onWrite: onWrite}
	if request.TransactionID != nil {
		capped.maxVersion = lastExplicitProduce
	} else if id == [16]byte{} {
		capped.maxVersion = lastVersionByName
	}
	response, err := p.c.stream(ctx, l.broker, capped)
	if err != nil {
		return -1, err
	}
	topics := response.(*kmsg.ProduceResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		return -1, errNoAnswer
	}
	answer := topics[0].Partitions[0]
	err = kerr.ErrorForCode(answer.ErrorCode)
	if errors.Is(err, kerr.DuplicateSequenceNumber) {
		return -1, nil
	}
	if answer.ErrorMessage != nil {
		err = withMessage(err, *answer.ErrorMessage)
	}
	return answer.BaseOffset, err
}
