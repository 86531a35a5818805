package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/sys/fault"
)

const (
	watchInterval = 15 * time.Second
	probeInterval = 500 * time.Millisecond
)

var (
	errOtherCluster = errors.New("the data directory is a replica of another cluster")
	errUnreachable  = errors.New("the cluster is unreachable")
)

// isOutage reports whether err means that no broker of the cluster answers. Only then is a stale replica
// served.
func isOutage(err error) bool {
	return errors.Is(err, errUnreachable) || errors.Is(err, errOtherCluster)
}

// isMisconfigured reports whether err is due to a wrong data directory or login, which no retry mends.
func isMisconfigured(err error) bool {
	return errors.Is(err, errOtherCluster) || errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism)
}

// shows reports whether the mount has a topic of that name, if the cluster does.
func (c *Cluster) shows(name string) bool {
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	}
	return engine.CheckTopicName(name) == nil && (len(c.opts.Topics) == 0 || slices.ContainsFunc(c.opts.Topics, matches))
}

// loadStoredTopics adds the topics that the store has replicas of, so that they can be read even if the
// cluster is unreachable. It runs before c is shared, and so takes no lock.
func (c *Cluster) loadStoredTopics() {
	for _, local := range c.store.Topics() {
		if local.Origin() != "" && c.shows(local.Name()) {
			t := c.newTopic(local.Name(), local.Origin())
			for _, number := range local.Partitions() {
				t.partitions[number] = t.newPartition(number)
			}
			c.topics[t.name] = t
		}
	}
}

func (c *Cluster) unreachable() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.down
}

// wakeWatcher has the watcher refresh the metadata soon. It never blocks.
func (c *Cluster) wakeWatcher() {
	select {
	case c.watcherWake <- struct{}{}:
	default:
	}
}

// watch is the watcher goroutine. It refreshes the leaders and settings of the topics in use, and during
// an outage it probes for the cluster's return.
func (c *Cluster) watch() {
	for sleep(c.ctx, retryPause) == nil {
		wait := watchInterval
		if c.unreachable() != nil {
			wait = probeInterval
		}
		select {
		case <-c.ctx.Done():
			return
		case <-c.watcherWake:
		case <-time.After(wait):
		}
		var names []string
		inUse := c.topicsInUse()
		for _, t := range inUse {
			names = append(names, t.name)
		}
		if len(names) == 0 && c.unreachable() == nil {
			continue
		}
		if err := c.refresh(c.ctx, names...); err != nil {
			continue
		}
		for _, t := range inUse {
			_, _ = t.currentSettings() // If this fails, the old settings apply until the next try.
		}
	}
}

func (c *Cluster) topicsInUse() []*topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	var inUse []*topic
	for _, t := range c.topics {
		if t.used {
			inUse = append(inUse, t)
		}
	}
	return inUse
}

// refreshIfUp is refresh, but spares the caller the wait for a cluster that is known to be unreachable.
func (c *Cluster) refreshIfUp(names ...string) {
	if c.unreachable() == nil {
		_ = c.refresh(c.ctx, names...) // An outage is reported by refresh itself.
	}
}

// refresh fetches and applies the metadata of the named topics, or of all if none is named. It also notes
// whether the cluster is reachable.
func (c *Cluster) refresh(ctx context.Context, names ...string) error {
	asked := time.Now()
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := c.askAnyBroker(limited, names)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		c.confirmDeletions(limited, response, names)
		if ctx.Err() != nil {
			return ctx.Err() // The leader was not heard, so a denial must not be believed.
		}
		c.metadataMu.Lock()
		defer c.metadataMu.Unlock()
		err = c.checkIdentity(response)
		if err == nil {
			c.applyMetadata(response, len(names) == 0, asked)
		}
	}
	return c.setDown(err)
}

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

// confirmDeletions asks a partition leader about each known topic that response lacks, and puts its answer
// in response. A broker that lags denies a new topic, and believing it would drop the topic's replicas.
func (c *Cluster) confirmDeletions(ctx context.Context, response *kmsg.MetadataResponse, names []string) {
	present := map[string]bool{}
	for _, m := range response.Topics {
		if m.Topic != nil && m.ErrorCode != kerr.UnknownTopicOrPartition.Code {
			present[*m.Topic] = true
		}
	}
	c.mu.Lock()
	known := slices.Collect(maps.Values(c.topics))
	c.mu.Unlock()
	for _, t := range known {
		if present[t.name] || len(t.Partitions()) == 0 || len(names) > 0 && !slices.Contains(names, t.name) {
			continue
		}
		l, _ := t.find(t.Partitions()[0]).currentLeader()
		if l.broker < 0 {
			continue
		}
		if second, err := metadataRequest(t.name).RequestWith(ctx, c.client.Broker(int(l.broker))); err == nil {
			denied := func(m kmsg.MetadataResponseTopic) bool { return m.Topic != nil && *m.Topic == t.name }
			response.Topics = append(slices.DeleteFunc(response.Topics, denied), second.Topics...)
		}
	}
}

func (c *Cluster) setDown(err error) error {
	if err != nil && !errors.Is(err, errOtherCluster) {
		err = fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if errors.As(err, new(x509.HostnameError)) {
		err = fmt.Errorf("%w; only a certificate's subjectAltName counts, not its CN, so give it one, or set ssl.endpoint.identification.algorithm=none", err)
	}
	c.mu.Lock()
	began := err != nil && c.down == nil && c.store.Origin() != "" // At a directory's first mount, Open returns the error instead.
	c.down = err
	c.mu.Unlock()
	if began && isLasting(err) {
		c.wakeWatcher()
		c.opts.Report("", err)
	} else if began {
		c.wakeWatcher()
		c.opts.Report("", fmt.Errorf("%w; reads are served from the replica, which is stale until the cluster is back", err))
	}
	return err
}

func (c *Cluster) checkIdentity(response *kmsg.MetadataResponse) error {
	id := "unnamed"
	if response.ClusterID != nil && *response.ClusterID != "" {
		id = *response.ClusterID
	}
	switch had := c.store.Origin(); had {
	case id:
		return nil
	case "":
		return c.store.SetOrigin(id)
	default:
		return fault.New(syscall.EINVAL, "%w (%q, and these brokers are %q); choose another directory with --data", errOtherCluster, had, id)
	}
}

// applyMetadata updates the topics from a response that was asked for at the given time. complete means
// that it lists every topic. The caller holds metadataMu.
func (c *Cluster) applyMetadata(response *kmsg.MetadataResponse, complete bool, asked time.Time) {
	var gone []*topic
	listed := map[string]bool{}
	c.mu.Lock()
	for _, m := range response.Topics {
		if m.Topic == nil || m.IsInternal || !c.shows(*m.Topic) {
			continue
		}
		name := *m.Topic
		err := kerr.ErrorForCode(m.ErrorCode)
		t := c.topics[name]
		unknown := errors.Is(err, kerr.UnknownTopicOrPartition)
		listed[name] = true
		if t != nil && t.askedAt.After(asked) || err != nil && !unknown {
			continue // A newer response has been applied already, or this one has only an error.
		}
		origin := c.originOf(m.TopicID)
		if t != nil && (unknown || t.origin != origin) {
			gone = append(gone, t)
			t = nil
			delete(c.topics, name)
		}
		if unknown {
			continue
		}
		if t == nil {
			t = c.newTopic(name, origin)
			c.topics[name] = t
		}
		t.applyMetadata(m, asked)
	}
	for name, t := range c.topics {
		if complete && !listed[name] && !t.askedAt.After(asked) {
			gone = append(gone, t)
			delete(c.topics, name)
		}
	}
	if complete {
		c.listedAt = time.Now()
	}
	for _, t := range gone {
		t.gone = true
	}
	c.assignFetchers()
	c.mu.Unlock()
	for _, t := range gone {
		t.discard()
	}
}

// originOf returns the label that is stored with a topic's replicas; those with another label are dropped.
// It includes the bounds, because wider ones need older records, and a replica cannot grow backwards.
func (c *Cluster) originOf(id [16]byte) string {
	return fmt.Sprintf("%x %d %s", id, c.opts.ReplicaBytes, c.opts.ReplicaSince)
}

// awaitMetadata waits for the brokers to hear of a change to a topic, and then takes it in.
func (c *Cluster) awaitMetadata(name string, shows func(kmsg.MetadataResponseTopic) bool) error {
	var seen atomic.Bool
	c.awaitAllBrokers(func(ctx context.Context, broker *kgo.Broker) (bool, error) {
		response, err := metadataRequest(name).RequestWith(ctx, broker)
		heard := err == nil && slices.ContainsFunc(response.Topics, shows)
		seen.CompareAndSwap(false, heard)
		return heard, err
	})
	err := c.refresh(c.ctx, name)
	if err == nil && !seen.Load() {
		err = errors.New("no broker has heard of it yet")
	}
	return cannot("see the change, though it was made", err)
}

func (c *Cluster) awaitPartitions(name string, count int) error {
	return c.awaitMetadata(name, func(m kmsg.MetadataResponseTopic) bool { return m.ErrorCode == 0 && len(m.Partitions) >= count })
}
