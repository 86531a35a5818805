package cluster

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// Cluster is a connection to a cluster, and the store that holds its replicas. It is safe for concurrent
// use. The fields above metadataMu are set once, by Open.
type Cluster struct {
	opts    Options
	store   *engine.Store
	cleaner *cleaner.Cleaner
	client  *kgo.Client
	admin   *kadm.Client
	// defaultMultiline is the multiline.start of --set, or nil.
	defaultMultiline *regexp.Regexp

	ctx         context.Context
	cancel      context.CancelFunc
	running     sync.WaitGroup
	watcherWake chan struct{} // holds at most one request for the watcher to refresh the metadata

	// metadataMu keeps ensureLocal from making a topic in the store while refresh applies metadata, and
	// lets only one refresh do that at a time. It guards no field.
	metadataMu sync.Mutex

	// mu guards the fields below, all of fetcher's, and those that topic and partition mark.
	mu       sync.Mutex
	topics   map[string]*topic
	listedAt time.Time          // when all topics were last listed
	down     error              // why the cluster is unreachable, or nil
	fetchers map[int32]*fetcher // by broker id
	// throttles has the time before which a broker wants no more requests of a kind.
	throttles map[throttleKey]time.Time
	// unfetched has the offset after this mount's last write, for each replica that may not have fetched it yet.
	unfetched map[*replica]int64
	// stalled has the replicas whose fetching has met a lasting error. Some may have got over it since.
	stalled map[*replica]bool
}

var _ backend.Backend = (*Cluster)(nil)

// Open connects to the cluster. store must have been opened with engine.Options.Replica. If the store has
// been used with this cluster before, Open succeeds even while the cluster is unreachable.
func Open(store *engine.Store, cleaning *cleaner.Cleaner, opts Options) (*Cluster, error) {
	client, err := kgo.NewClient(opts.clientOptions()...)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		opts: opts, store: store, cleaner: cleaning, client: client, admin: kadm.NewClient(client),
		watcherWake: make(chan struct{}, 1), topics: map[string]*topic{}, fetchers: map[int32]*fetcher{},
		throttles: map[throttleKey]time.Time{}, unfetched: map[*replica]int64{}, stalled: map[*replica]bool{},
		defaultMultiline: settings.Resolve(store.Defaults()).MultilineStart,
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.loadStoredTopics()
	if err := c.refresh(c.ctx); err != nil && (store.Origin() == "" || isMisconfigured(err) && !opts.Resuming) {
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

func (c *Cluster) findTopic(name string) *topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topics[name]
}

func (*Cluster) IsRemote() bool            { return true }
func (*Cluster) Commons() *backend.Commons { return nil }

// Topics lists what the cluster has now, or had when it was last reachable.
func (c *Cluster) Topics() []string {
	c.refreshIfUp()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.topics))
}

func (c *Cluster) Topic(name string) (backend.Topic, error) {
	c.mu.Lock()
	t := c.topics[name]
	justListed := time.Since(c.listedAt) < time.Second
	c.mu.Unlock()
	if c.shows(name) && (t == nil || !justListed) {
		c.refreshIfUp(name)
		t = c.findTopic(name)
	}
	if t == nil {
		return nil, fault.New(syscall.ENOENT, "there is no topic %q", name)
	}
	return t, nil
}

func (c *Cluster) KnownTopic(name string) (backend.Topic, bool) {
	t := c.findTopic(name)
	return t, t != nil
}

// CreateTopic makes partition 0 too, because every Kafka topic has at least one partition.
func (c *Cluster) CreateTopic(name string) error {
	if err := engine.CheckTopicName(name); err != nil {
		return err
	}
	if !c.shows(name) {
		return fault.New(syscall.EINVAL, "this mount would hide topic %s, as internal or outside --topics", name)
	}
	err := c.askOnce("create the topic", func(ctx context.Context) error {
		made, err := c.admin.CreateTopic(ctx, 1, -1, nil, name)
		return withMessage(err, made.ErrMessage)
	})
	if err != nil {
		return err
	}
	return c.awaitPartitions(name, 1)
}

// RemoveTopic deletes a topic with its partitions, provided that they hold no records. Kafka cannot remove
// the partitions one by one beforehand.
func (c *Cluster) RemoveTopic(name string) error {
	c.refreshIfUp(name)
	t := c.findTopic(name)
	if t == nil {
		return fault.New(syscall.ENOENT, "there is no topic %q", name)
	}
	for _, number := range t.Partitions() {
		var start, end int64
		err := t.ask(c.ctx, "tell whether the topic is empty", func(ctx context.Context) (err error) {
			start, end, err = t.find(number).bounds(ctx)
			return err
		})
		if err != nil {
			return err
		}
		if start < end {
			return fault.New(syscall.ENOTEMPTY, "%[1]s/%[2]d holds records; `echo delete-before end > %[1]s/%[2]d/ctl` deletes them", name, number)
		}
	}
	return c.deleteTopic(t)
}

// DropTopic deletes a topic with its records, unless another has taken its name.
func (c *Cluster) DropTopic(wanted backend.Topic) error {
	c.refreshIfUp(wanted.Name())
	t := c.findTopic(wanted.Name())
	if t == nil || t.origin != wanted.Origin() {
		return fault.New(syscall.ENOENT, "topic %s has been deleted already", wanted.Name())
	}
	return c.deleteTopic(t)
}

func (c *Cluster) deleteTopic(t *topic) error {
	name := t.name
	err := c.askOnce("delete the topic", func(ctx context.Context) error {
		deleted, err := c.admin.DeleteTopic(ctx, name)
		return withMessage(err, deleted.ErrMessage)
	})
	if err != nil {
		return err
	}
	if err := t.forgetMultiline(); err != nil {
		c.opts.Report(name, err)
	}
	return c.awaitMetadata(name, func(m kmsg.MetadataResponseTopic) bool { return m.ErrorCode != 0 || c.originOf(m.TopicID) != t.origin })
}

// SetAccess saves owners and modes in the local store. They grant no rights in the cluster.
func (c *Cluster) SetAccess(path string, change datadir.Access) error {
	name, _, _ := strings.Cut(path, "/")
	if t := c.findTopic(name); t != nil {
		if _, err := t.ensureLocal(); err != nil {
			return err
		}
	}
	return c.store.SetAccess(path, change)
}
