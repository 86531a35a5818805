package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/sys/fault"
)

const (
	// defaultPatience outlasts the election that follows a broker's death.
	defaultPatience = 30 * time.Second
	// requestTimeout bounds one attempt at a request.
	requestTimeout = 5 * time.Second
	retryPause     = 100 * time.Millisecond
	// lastVersionByName is the last version of Fetch, and of Produce, that takes a topic's name rather than its id.
	// Some brokers know the newer versions, but give their topics no id.
	lastVersionByName = 12
)

// patience is how long anything but a write is tried, on a cluster that can be reached.
func (c *Cluster) patience() time.Duration { return cmp.Or(c.opts.Timeout, defaultPatience) }

// askOnce runs request with a time limit, or fails at once if the cluster is known to be unreachable. It is
// for what must not be done twice, or must not wait. what completes the error's "cannot ...".
func (c *Cluster) askOnce(what string, request func(context.Context) error) error {
	return cannot(what, c.attempt(c.ctx, request))
}

func (c *Cluster) attempt(ctx context.Context, request func(context.Context) error) error {
	if err := c.unreachable(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, min(requestTimeout, max(c.patience(), time.Second)))
	defer cancel()
	err := request(ctx)
	if err != nil {
		c.wakeWatcher()
	}
	return err
}

// ask is askOnce, but retries after an error that may go away, such as a change of leader or coordinator.
func (t *topic) ask(ctx context.Context, what string, request func(context.Context) error) error {
	began := time.Now()
	for {
		if err := t.checkExists(); err != nil {
			return err
		}
		err := t.c.attempt(ctx, request)
		if err == nil || !isRetriable(err) || isOutage(err) || sleep(ctx, retryPause) != nil {
			return cannot(what, err)
		}
		if down := t.c.refresh(ctx, t.name); down != nil || time.Since(began) > t.c.patience() {
			return cannot(what, cmp.Or(down, err))
		}
	}
}

// whileEnding repeats request for as long as the cluster says that a transaction has yet to end. That mostly
// takes a few milliseconds, so the pauses start short.
func whileEnding(ctx context.Context, request func() error) error {
	for pause := time.Millisecond / 2; ; pause = min(pause+pause/2, retryPause) {
		err := request()
		if !isEnding(err) || sleep(ctx, pause) != nil {
			return err
		}
	}
}

func isEnding(err error) bool {
	return errors.Is(err, kerr.ConcurrentTransactions) || errors.Is(err, kerr.UnstableOffsetCommit)
}

func cannot(what string, err error) error {
	if err == nil {
		return nil
	}
	return fault.New(errnoOf(err), "cannot %s: %w", what, err)
}

// interruptedOr returns ctx's error if ctx has ended, since that is then the real cause of err.
func interruptedOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// isRetriable reports whether the same request may yet succeed.
func isRetriable(err error) bool {
	refusal, refused := errors.AsType[*kerr.Error](err)
	return !refused || refusal.Retriable || refusal == kerr.FencedLeaderEpoch || refusal == kerr.ConcurrentTransactions
}

// errnoOf says what a cluster's refusal means to the user of a file.
func errnoOf(err error) syscall.Errno {
	refusal, ok := errors.AsType[*kerr.Error](err)
	if !ok {
		return syscall.EIO
	}
	switch refusal {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return syscall.EMSGSIZE
	case kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp, kerr.InvalidConfig, kerr.InvalidRequest,
		kerr.InvalidTopicException, kerr.InvalidPartitions, kerr.UnsupportedCompressionType:
		return syscall.EINVAL
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed:
		return syscall.EACCES
	case kerr.PolicyViolation, kerr.TopicDeletionDisabled:
		return syscall.EPERM
	case kerr.TopicAlreadyExists:
		return syscall.EEXIST
	case kerr.OffsetOutOfRange:
		return syscall.ERANGE
	case kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.GroupSubscribedToTopic, kerr.NonEmptyGroup:
		return syscall.EBUSY
	}
	return syscall.EIO
}

// withMessage adds the broker's own words to its error code.
func withMessage(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, message)
}

// throttleKey is one kind of request to one broker. Each has its own connection, which a quota throttles
// separately.
type throttleKey struct {
	broker int32
	key    kmsg.Key
}

func (c *Cluster) throttledUntil(key throttleKey) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.throttles[key]
}

// awaitThrottle waits for as long as the broker has asked. The client would wait too, but would hold up all
// other requests to that broker meanwhile, and the cluster would seem unreachable.
func (c *Cluster) awaitThrottle(ctx context.Context, key throttleKey) error {
	if wait := time.Until(c.throttledUntil(key)); wait > 0 {
		return sleep(ctx, wait)
	}
	return nil
}

// streamed is a Fetch or a Produce. It wraps the request to cap its version, and to learn when it is
// written.
type streamed struct {
	kmsg.Request
	// maxVersion, unless zero, is the cap.
	maxVersion int16
	// onWrite, if set, is called when the request's turn on the connection has come.
	onWrite func()
}

func (r streamed) MaxVersion() int16 {
	return cmp.Or(r.maxVersion, r.Request.MaxVersion())
}

func (r streamed) AppendTo(dst []byte) []byte {
	if r.onWrite != nil {
		r.onWrite()
	}
	return r.Request.AppendTo(dst)
}

// stream sends a request to a broker, and notes any throttle in the answer.
func (c *Cluster) stream(ctx context.Context, broker int32, request streamed) (kmsg.Response, error) {
	response, err := c.client.Broker(int(broker)).Request(ctx, request)
	if err != nil {
		return nil, err
	}
	if ms, clientWaits := response.(kmsg.ThrottleResponse).Throttle(); ms > 0 && clientWaits {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.throttles[throttleKey{broker, kmsg.Key(request.Key())}] = time.Now().Add(time.Duration(ms) * time.Millisecond)
	}
	return response, nil
}

// askAnyBroker returns the first metadata that a broker gives. It asks one, and all of them if that one
// fails or is slow, since one silent broker does not make an outage.
func (c *Cluster) askAnyBroker(ctx context.Context, names []string) (*kmsg.MetadataResponse, error) {
	const slow = 500 * time.Millisecond
	type answer struct {
		response *kmsg.MetadataResponse
		err      error
	}
	others := slices.Concat(c.client.DiscoveredBrokers(), c.client.SeedBrokers())
	answers := make(chan answer, 1+len(others))
	awaited := 0
	ask := func(broker kmsg.Requestor) {
		awaited++
		go func() {
			response, err := metadataRequest(names...).RequestWith(ctx, broker)
			answers <- answer{response, err}
		}()
	}
	ask(c.client)
	var failure error
	impatience := time.After(slow)
	for awaited > 0 {
		select {
		case a := <-answers:
			if a.err == nil || isMisconfigured(a.err) {
				return a.response, a.err
			}
			failure = cmp.Or(failure, a.err)
			awaited = awaited - 1
		case <-impatience:
		}
		for _, broker := range others {
			ask(broker)
		}
		others = nil
	}
	return nil, failure
}

// awaitAllBrokers waits until each broker that answers has heard of a change that the controller has made.
// Any of them may get the next request, and one that lags would deny the change.
func (c *Cluster) awaitAllBrokers(hasHeard func(context.Context, *kgo.Broker) (bool, error)) {
	ctx, cancel := context.WithTimeout(c.ctx, c.patience())
	defer cancel()
	var asking sync.WaitGroup
	for _, broker := range c.client.DiscoveredBrokers() {
		asking.Go(func() {
			for pause := time.Millisecond; ; pause = min(2*pause, retryPause) {
				var heard bool
				err := c.attempt(ctx, func(ctx context.Context) (err error) {
					heard, err = hasHeard(ctx, broker)
					return err
				})
				if heard || err != nil || sleep(ctx, pause) != nil {
					return
				}
			}
		})
	}
	asking.Wait()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
