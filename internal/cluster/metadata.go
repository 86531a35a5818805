package cluster

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/fault"
)

const (
	watchInterval = 15 * time.Second
	probeInterval = 500 * time.Millisecond
)

var errOtherCluster = errors.New("the data directory is a replica of another cluster")

// isMisconfigured tells what waiting will not mend.
func isMisconfigured(err error) bool {
	return errors.Is(err, errOtherCluster) || errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism)
}

func (c *Cluster) shows(name string) bool {
	matches := func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok }
	return engine.CheckTopicName(name) == nil && (len(c.opts.Topics) == 0 || slices.ContainsFunc(c.opts.Topics, matches))
}

// recallTopics starts from what the store has replicas of, in case the cluster is away.
func (c *Cluster) recallTopics() {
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

// doubt has the watcher look at the cluster soon.
func (c *Cluster) doubt() {
	select {
	case c.unsure <- struct{}{}:
	default:
	}
}

// watch follows leaders and settings, and finds the cluster again after an outage.
func (c *Cluster) watch() {
	for sleep(c.ctx, retryPause) == nil {
		wait := watchInterval
		if c.unreachable() != nil {
			wait = probeInterval
		}
		select {
		case <-c.ctx.Done():
			return
		case <-c.unsure:
		case <-time.After(wait):
		}
		var names []string
		inUse := c.topicsInUse()
		for _, t := range inUse {
			names = append(names, t.name)
		}
		if len(names) == 0 && c.unreachable() == nil || c.refresh(c.ctx, names...) != nil {
			continue
		}
		for _, t := range inUse {
			_, _ = t.currentSettings() // the old ones hold until the next try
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

// refreshIfUp does not make a user wait for a cluster that is known to be away.
func (c *Cluster) refreshIfUp(names ...string) {
	if c.unreachable() == nil {
		_ = c.refresh(c.ctx, names...) // it has reported why
	}
}

// refresh learns the named topics anew, or all.
func (c *Cluster) refresh(ctx context.Context, names ...string) error {
	asked := time.Now()
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := metadataRequest(names...).RequestWith(limited, c.client)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		c.confirmLosses(limited, response, names)
		c.learning.Lock()
		defer c.learning.Unlock()
		if err = c.checkIdentity(response); err == nil {
			c.learn(response, len(names) == 0, asked)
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

// confirmLosses asks a topic's own leader before believing that it is gone. A broker
// that lags denies a new topic, and that must cost no replica and no open file.
func (c *Cluster) confirmLosses(ctx context.Context, response *kmsg.MetadataResponse, names []string) {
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
		err = fmt.Errorf("the cluster is unreachable: %w", err)
	}
	c.mu.Lock()
	began := err != nil && c.down == nil && c.store.Origin() != "" // else Open fails
	c.down = err
	c.mu.Unlock()
	if began {
		c.doubt()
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

// learn takes in metadata that was asked for at the given time.
func (c *Cluster) learn(response *kmsg.MetadataResponse, complete bool, asked time.Time) {
	var gone []*topic
	listed := map[string]bool{}
	c.mu.Lock()
	for _, m := range response.Topics {
		if m.Topic == nil || m.IsInternal || !c.shows(*m.Topic) {
			continue
		}
		name, err := *m.Topic, kerr.ErrorForCode(m.ErrorCode)
		t, unknown := c.topics[name], errors.Is(err, kerr.UnknownTopicOrPartition)
		if listed[name] = true; t != nil && t.seenAt.After(asked) || err != nil && !unknown {
			continue // a later answer has come first, or this one says nothing
		}
		origin := c.originOf(m.TopicID)
		if t != nil && (unknown || t.origin != origin) {
			gone, t = append(gone, t), nil
			delete(c.topics, name)
		}
		if unknown {
			continue
		}
		if t == nil {
			t = c.newTopic(name, origin)
			c.topics[name] = t
		}
		t.learn(m, asked)
	}
	for name, t := range c.topics {
		if complete && !listed[name] && !t.seenAt.After(asked) {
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

// originOf names what a topic's replicas are copies of. Other bounds make them
// start elsewhere, and a replica cannot grow backwards.
func (c *Cluster) originOf(id [16]byte) string {
	return strings.Join([]string{hex.EncodeToString(id[:]), fmt.Sprint(c.opts.ReplicaBytes), c.opts.ReplicaSince.String()}, " ")
}

// awaitMetadata waits for the brokers to hear of a change that the controller has made.
func (c *Cluster) awaitMetadata(name string, shows func(*topic) bool) error {
	return c.ask("see the change, though it was made", func(ctx context.Context) error {
		for {
			if err := c.refresh(ctx, name); err != nil || shows(c.known(name)) {
				return err
			}
			if err := sleep(ctx, retryPause/5); err != nil {
				return err
			}
		}
	})
}
