package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

// The first two are Kafka's defaults. Heartbeats are frequent, because a member learns of a rebalance only
// from the answer to one.
const (
	defaultSessionTimeout   = 45 * time.Second
	defaultRebalanceTimeout = 5 * time.Minute
	heartbeatInterval       = 300 * time.Millisecond
)

// member is one consumer's place in a group. franz-go runs the protocol, on a client that fetches nothing.
// The membership is static, so that the next worker can take it up and lose no partition.
type member struct {
	t               *topic
	group, instance string
	client          *kgo.Client
	stop            context.CancelFunc
	left            chan struct{} // closed once the group has been told

	mu      sync.Mutex
	changed sync.Cond    // signalled when held changes
	share   map[int]bool // the partitions that it may begin to work on
	settled bool         // no rebalance is changing share
	held    int          // the partition that it is working on, or -1
	leaving bool         // held is to go to another member once the work is done
	refusal error        // why the group refuses this member, or nil
	// inherited means that an earlier worker began the work on held, so the client does not know of it.
	inherited bool
	// owesRebalance means that an earlier worker may have given up a partition, and died before it told the group.
	owesRebalance bool
}

var _ backend.Joinable = (*topic)(nil)

func (t *topic) Join(group, instance string, resumed bool, held int) (_ backend.Member, err error) {
	c := t.c
	m := &member{t: t, group: group, instance: instance, left: make(chan struct{}), share: map[int]bool{}}
	m.held = held
	m.inherited = held >= 0
	m.owesRebalance = resumed
	m.changed.L = &m.mu
	ctx, stop := context.WithCancel(c.ctx) // Ending this also cuts short a join that is waiting for the group.
	m.stop = stop
	m.client, err = kgo.NewClient(slices.Concat(c.opts.clientOptions(), []kgo.Opt{
		kgo.WithContext(ctx), kgo.ConsumerGroup(group), kgo.InstanceID(instance), kgo.DisableAutoCommit(), kgo.WithHooks(m),
		kgo.Balancers(claimingBalancer{kgo.CooperativeStickyBalancer(), m}, kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.SessionTimeout(cmp.Or(c.opts.SessionTimeout, defaultSessionTimeout)), kgo.HeartbeatInterval(heartbeatInterval),
		kgo.RebalanceTimeout(cmp.Or(c.opts.RebalanceTimeout, defaultRebalanceTimeout)), kgo.MetadataMaxAge(watchInterval),
		kgo.OnPartitionsAssigned(m.gain), kgo.OnPartitionsRevoked(m.giveUp), kgo.OnPartitionsLost(m.lose),
	})...)
	if err != nil {
		stop()
		return nil, fault.New(syscall.EINVAL, "cannot join the group: %w", err)
	}
	m.client.PauseFetchTopics(t.name)
	m.client.AddConsumeTopics(t.name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		go m.client.Close()
		return nil, errStopped
	}
	c.running.Go(func() {
		<-ctx.Done()
		m.leave()
	})
	return m, nil
}

// claimingBalancer lists an inherited partition among those that the member owns when it joins. Otherwise
// the group could give it to another member while the work on it goes on.
type claimingBalancer struct {
	kgo.GroupBalancer
	m *member
}

func (b claimingBalancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	m := b.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if own := owned[m.t.name]; m.inherited && !slices.Contains(own, int32(m.held)) {
		owned = map[string][]int32{m.t.name: slices.Sorted(slices.Values(append(slices.Clone(own), int32(m.held))))}
	}
	return b.GroupBalancer.JoinGroupMetadata(topics, owned, generation)
}

// rebalanceIfOwed starts the rebalance that an earlier worker may have failed to start, once that is safe.
// The caller holds mu.
func (m *member) rebalanceIfOwed() {
	if m.owesRebalance && m.settled && !m.inherited {
		m.owesRebalance = false
		m.client.ForceRebalance()
	}
}

func (m *member) gain(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, number := range gained[m.t.name] {
		m.share[int(number)] = true
	}
	m.settled, m.refusal = true, nil
	m.rebalanceIfOwed()
}

// giveUp keeps the group from handing a partition on while it is being worked on.
func (m *member) giveUp(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, number := range revoked[m.t.name] {
		delete(m.share, int(number))
		m.settled, m.leaving = false, m.leaving || int(number) == m.held
	}
	for m.leaving {
		m.changed.Wait()
	}
}

func (m *member) lose(context.Context, *kgo.Client, map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.share)
	m.settled, m.inherited = false, false
}

// OnGroupManageError is called by the client, which would retry for ever. It keeps a lasting refusal for
// Share to return.
func (m *member) OnGroupManageError(err error) {
	if !isRetriable(err) && errnoOf(err) != syscall.EBUSY {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.refusal = err
	}
}

func (m *member) Share() (partitions []int, settled bool, err error) {
	if err := m.t.checkExists(); err != nil {
		return nil, false, err
	}
	down := m.t.c.unreachable()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.settled {
		return slices.Sorted(maps.Keys(m.share)), true, nil
	}
	m.t.c.wakeWatcher() // The group may be unsettled because of an outage that nobody has noticed yet.
	return nil, false, cannot("join the consumer group", cmp.Or(m.refusal, down))
}

func (m *member) Hold(number int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = number
	m.leaving = false
	m.inherited = false
	m.rebalanceIfOwed()
	m.changed.Broadcast()
}

var (
	errTakenAway   = errors.New("the group has given the partition to another member meanwhile, which gets the same records")
	errRebalancing = errors.New("the group is still rebalancing")
)

// membership is what a request carries to show that it comes from a current member of the group.
type membership struct {
	id         string
	generation int32
	instance   *string
}

// asOwner runs a request that only the member with the partition may make. The client's own requests would wait
// for the end of a rebalance, which may wait for another member's run.
func (m *member) asOwner(number int, request func(membership) error) error {
	m.mu.Lock()
	ours := m.share[number] || number == m.held && (m.leaving || m.inherited)
	settled := m.settled
	m.mu.Unlock()
	if !ours && settled {
		return withMessage(kerr.UnknownMemberID, errTakenAway.Error())
	}
	if !ours {
		return errRebalancing
	}
	return m.asMember(request)
}

func (m *member) asMember(request func(membership) error) error {
	id, generation := m.client.GroupMetadata()
	if id == "" {
		return errRebalancing
	}
	err := request(membership{id, generation, &m.instance})
	if errnoOf(err) == syscall.EBUSY {
		return errors.New(err.Error()) // Without Kafka's code the error counts as retriable, so the request is tried in the next generation.
	}
	return err
}

func (m *member) Save(number int, offset int64) error {
	p, err := m.t.remotePartition(number)
	if err != nil {
		return err
	}
	return p.saveOffset(offset, func(ctx context.Context) error {
		commit := func(as membership) error {
			request := p.commitRequest(m.group, offset)
			request.MemberID = as.id
			request.Generation = as.generation
			request.InstanceID = as.instance
			return p.commit(ctx, request)
		}
		m.mu.Lock()
		isHeld := number == m.held
		m.mu.Unlock()
		if isHeld {
			return m.asOwner(number, commit)
		}
		return m.asMember(commit)
	})
}

func (m *member) Leave() <-chan struct{} {
	m.stop()
	return m.left
}

// leave tells the group, which the client does not do for a static member.
func (m *member) leave() {
	defer close(m.left)
	m.Hold(-1)
	m.client.Close()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group = m.group
	request.Members = []kmsg.LeaveGroupRequestMember{{InstanceID: &m.instance}}
	_ = m.t.c.attempt(context.Background(), func(ctx context.Context) error { // If this fails, the session times out.
		_, err := request.RequestWith(ctx, m.t.c.client)
		return err
	})
}
