package group

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
)

// Options is what a coordinator works with. Every field is needed.
type Options struct {
	Commons  *backend.Commons
	Handover handover.Store
	Clock    clock.Clock
	// Topics returns the topics that clients can see, by name.
	Topics func() map[string]Topic
}

// Coordinator has the groups that have members, and the latest that had some. It is safe for concurrent use.
type Coordinator struct {
	commons *backend.Commons
	saved   handover.Store
	clock   clock.Clock

	mu          sync.Mutex // guards the fields below, and all groups and members
	groups      map[string]*group
	emptied     []*group // those with no members, oldest first
	memberCount int
	lastSerial  uint64
	offered     offers
	catalog     catalog
	closed      bool
}

// New returns a coordinator that has taken over any groups which an earlier worker left.
func New(opts Options) *Coordinator {
	c := &Coordinator{commons: opts.Commons, saved: opts.Handover, clock: opts.Clock, groups: map[string]*group{}}
	c.catalog.list = opts.Topics
	c.mu.Lock()
	defer c.mu.Unlock()
	c.restore()
	return c
}

// Close stops the members' time-outs. What is saved stays, for the next worker.
func (c *Coordinator) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, g := range c.groups {
		for _, m := range g.members {
			m.timer.Stop()
		}
	}
}

// Claim is the member that a request says it comes from. It has yet to be checked.
type Claim struct {
	Group, Member, Instance string
	// Generation is the member's epoch under the consumer protocol.
	Generation int32
}

// Client is where a member's requests come from.
type Client struct{ ID, Host string }

// groupOrBlank returns a group. An unknown id gives a blank one, which is kept only if it gets a member.
func (c *Coordinator) groupOrBlank(id string) *group {
	if g := c.groups[id]; g != nil {
		return g
	}
	g := &group{ID: id, State: Empty}
	g.prepare(c)
	return g
}

// RefuseLocked returns the refusal, under some code, of a request about a group whose cursor is locked.
func RefuseLocked(code *kerr.Error, id string) error {
	return refuse(code, "group %.200q must wait, since `topicfs consume` or another program has locked a cursor of that name", id)
}

// makeRoom must succeed before a member is added to a group. If a program has locked one of the group's
// cursors, it fails with a code that makes consumers try again, so they take over once the lock is gone.
func (c *Coordinator) makeRoom(g *group) error {
	if c.memberCount >= maxMembers {
		return refuse(kerr.GroupMaxSizeReached, "the groups have %d members already", maxMembers)
	}
	if g.release != nil {
		return nil
	}
	release, ok := c.commons.ClaimForGroup(name.CursorOf(g.ID))
	if !ok {
		return RefuseLocked(kerr.CoordinatorLoadInProgress, g.ID)
	}
	c.forget(g)
	g.release = release
	c.groups[g.ID] = g
	return nil
}

// retire gives up the cursors of a group that has lost its last member. The group is remembered for a while,
// as in Kafka, so that tools see its type and its generations go on rising.
func (c *Coordinator) retire(g *group) {
	if g.release != nil {
		g.release()
		g.release = nil
	}
	c.groups[g.ID] = g
	c.emptied = append(c.emptied, g)
	if len(g.ID)+len(g.ProtocolType) > maxEmptyGroup {
		c.forget(g)
	}
	if len(c.emptied) > maxEmptyGroups {
		c.forget(c.emptied[0])
	}
}

// forget drops a group that has no members.
func (c *Coordinator) forget(g *group) {
	if i := slices.Index(c.emptied, g); i >= 0 {
		c.emptied = slices.Delete(c.emptied, i, i+1)
		delete(c.groups, g.ID)
		c.saved.Apply(handover.Delete(g.key()))
	}
}

// Delete forgets a group that has no members.
func (c *Coordinator) Delete(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(c.groups[id])
}

// Leave removes a member, of either protocol.
func (c *Coordinator) Leave(who Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offered.withdraw(who.Member) {
		return nil
	}
	g := c.groupOrBlank(who.Group)
	m, err := g.find(who)
	if err != nil {
		return err
	}
	g.expel(m)
	g.settle()
	return nil
}

func newMemberID(instance string, client Client) string {
	return fmt.Sprintf("%.100s-%s", cmp.Or(instance, client.ID), rand.Text())
}

// offers are the latest member ids that were given out, and that nobody has joined with yet.
type offers struct {
	open   map[string]bool
	latest []string // oldest first
}

func (o *offers) add(id string) {
	if o.open == nil {
		o.open = map[string]bool{}
	}
	if len(o.latest) == maxMembers {
		delete(o.open, o.latest[0])
		o.latest = o.latest[1:]
	}
	o.open[id] = true
	o.latest = append(o.latest, id)
}

// withdraw reports whether the id was on offer.
func (o *offers) withdraw(id string) bool {
	wasOpen := o.open[id]
	delete(o.open, id)
	return wasOpen
}
