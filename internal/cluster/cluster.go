// Package cluster shows a Kafka cluster as a backend. The cluster orders and
// keeps the records. Writes go to it, and each partition in use is fetched,
// batch for batch, into a local store, from which all reading is done.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/fault"
)

const (
	defaultWriteTimeout = 30 * time.Second
	// requestTimeout bounds a question to the cluster, with its retries.
	requestTimeout = 5 * time.Second
	retryPause     = 100 * time.Millisecond
)

// Options says which cluster to show, and how much of it to keep.
type Options struct {
	// Client has the brokers, and how to connect to them.
	Client []kgo.Opt
	// Topics, if set, are patterns as in path.Match. Other topics are hidden.
	Topics []string
	// ReplicaBytes and ReplicaSince, unless zero, bound each partition's replica.
	ReplicaBytes int64
	ReplicaSince time.Duration
	// ReadUncommitted must be as in the store's options.
	ReadUncommitted bool
	// WriteTimeout is how long a write is tried. The default is 30 seconds.
	WriteTimeout time.Duration
	// Report is told of faults that no call returns.
	Report func(path string, err error)
}

// StartHint is what to tell someone who asks for records from before a replica.
func (o Options) StartHint() string {
	var flags []string
	if o.ReplicaBytes > 0 {
		flags = append(flags, "--replica-bytes")
	}
	if o.ReplicaSince > 0 {
		flags = append(flags, "--replica-since")
	}
	if flags == nil {
		return ""
	}
	return "if the cluster still has it, mount again with a larger " + strings.Join(flags, " and ")
}

// Cluster is a connection to a cluster, and the store that holds its replicas.
type Cluster struct {
	opts    Options
	store   *engine.Store
	cleaner *cleaner.Cleaner
	client  *kgo.Client
	admin   *kadm.Client

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	unsure  chan struct{} // asks the watcher to look at the cluster again

	// learning serialises the taking in of metadata, which can mean disk work.
	learning sync.Mutex

	// mu guards what follows, and the changing fields of topics and partitions.
	mu       sync.Mutex
	topics   map[string]*topic
	listedAt time.Time
	down     error // why the cluster is unreachable, or nil
	fetchers map[int32]*fetcher
}

var _ backend.Backend = (*Cluster)(nil)

// Open connects to the cluster. store must have been opened as a replica. If it
// holds one already, the cluster need not be reachable.
func Open(store *engine.Store, cleaning *cleaner.Cleaner, opts Options) (*Cluster, error) {
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.ClientID("topicfs"), kgo.RequiredAcks(kgo.AllISRAcks()), kgo.DialTimeout(requestTimeout / 2),
		kgo.RequestRetries(3), kgo.RetryBackoffFn(func(int) time.Duration { return retryPause }),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics(),
	}, opts.Client)...)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		opts: opts, store: store, cleaner: cleaning, client: client, admin: kadm.NewClient(client),
		unsure: make(chan struct{}, 1), topics: map[string]*topic{}, fetchers: map[int32]*fetcher{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.recallTopics()
	if err := c.refresh(c.ctx); err != nil && (store.Origin() == "" || isMisconfigured(err)) {
		c.Close()
		return nil, err
	}
	c.running.Go(c.watch)
	return c, nil
}

// Close stops all fetching, and fails the writes that are waiting.
func (c *Cluster) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.running.Wait()
	c.client.Close()
}

// ask runs a request that must reach the cluster.
func (c *Cluster) ask(what string, request func(context.Context) error) error {
	return c.askWithin(c.ctx, what, request)
}

// askWithin is ask for a caller who can be interrupted.
func (c *Cluster) askWithin(ctx context.Context, what string, request func(context.Context) error) error {
	err := c.unreachable()
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if err = request(ctx); err == nil {
			return nil
		}
		c.doubt()
	}
	return fault.New(errnoOf(err), "cannot %s: %w", what, err)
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
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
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

func (c *Cluster) known(name string) *topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topics[name]
}

// Topics lists what the cluster has now, or had when it was last reachable.
func (c *Cluster) Topics() []string {
	c.refreshIfUp()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.topics))
}

func (c *Cluster) Topic(name string) (backend.Topic, error) {
	c.mu.Lock()
	t, justListed := c.topics[name], time.Since(c.listedAt) < time.Second
	c.mu.Unlock()
	if c.shows(name) && (t == nil || !justListed) {
		c.refreshIfUp(name)
		t = c.known(name)
	}
	if t == nil {
		return nil, fault.New(syscall.ENOENT, "there is no topic %q", name)
	}
	return t, nil
}

// CreateTopic makes partition 0 too, as Kafka has no topics without one.
func (c *Cluster) CreateTopic(name string) error {
	if err := engine.CheckTopicName(name); err != nil {
		return err
	}
	if !c.shows(name) {
		return fault.New(syscall.EINVAL, "this mount would hide topic %s, as internal or outside --topics", name)
	}
	err := c.ask("create the topic", func(ctx context.Context) error {
		made, err := c.admin.CreateTopic(ctx, 1, -1, nil, name)
		return withMessage(err, made.ErrMessage)
	})
	if err != nil {
		return err
	}
	return c.awaitMetadata(name, func(t *topic) bool { return t != nil && t.find(0) != nil })
}

// RemoveTopic deletes a topic with no records, as its partitions cannot go first.
func (c *Cluster) RemoveTopic(name string) error {
	c.refreshIfUp(name)
	t := c.known(name)
	if t == nil {
		return fault.New(syscall.ENOENT, "there is no topic %q", name)
	}
	for _, number := range t.Partitions() {
		var start, end int64
		err := c.ask("tell whether the topic is empty", func(ctx context.Context) (err error) {
			start, end, err = t.find(number).bounds(ctx)
			return err
		})
		if err != nil {
			return err
		} else if start < end {
			return fault.New(syscall.ENOTEMPTY, "%s/%d holds records; `echo delete-before end > ctl` deletes them", name, number)
		}
	}
	err := c.ask("delete the topic", func(ctx context.Context) error {
		deleted, err := c.admin.DeleteTopic(ctx, name)
		return withMessage(err, deleted.ErrMessage)
	})
	if err != nil {
		return err
	}
	return c.awaitMetadata(name, func(now *topic) bool { return now != t })
}

// SetAccess keeps owners and modes on this host. They are no rights in the cluster.
func (c *Cluster) SetAccess(path string, change engine.Access) error {
	name, _, _ := strings.Cut(path, "/")
	if t := c.known(name); t != nil {
		if _, err := t.local(); err != nil {
			return err
		}
	}
	return c.store.SetAccess(path, change)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
