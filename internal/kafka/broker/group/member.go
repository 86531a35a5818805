package group

import (
	"time"

	"topicfs/internal/sys/clock"
)

// member is one member of a group. The tagged fields are saved for the next worker.
type member struct {
	ID string `cbor:"id,omitempty"`
	// Instance is the group.instance.id of a static member, and otherwise empty.
	Instance string `cbor:"instance,omitempty"`
	ClientID string `cbor:"client_id,omitempty"`
	Host     string `cbor:"host,omitempty"`
	// SessionTimeout is how long it may be silent, and RebalanceTimeout how long a rebalance waits for it.
	SessionTimeout   time.Duration `cbor:"session_timeout,omitempty"`
	RebalanceTimeout time.Duration `cbor:"rebalance_timeout,omitempty"`
	// Epoch is the generation, or the member epoch, that its requests must have.
	Epoch int32 `cbor:"epoch,omitempty"`

	// These are for a member that speaks the classic protocol.
	Protocols  []Protocol    `cbor:"protocols,omitempty"` // in order of preference
	Assignment []byte        `cbor:"assignment,omitempty"`
	joining    chan<- Joined // set while its JoinGroup waits for an answer
	syncing    chan<- Synced // set while its SyncGroup waits for an answer

	// These are for a member of a group that runs the consumer protocol.
	PreviousEpoch int32       `cbor:"previous_epoch,omitempty"`
	Rack          string      `cbor:"rack,omitempty"`
	Topics        []string    `cbor:"topics,omitempty"` // in order
	Pattern       string      `cbor:"pattern,omitempty"`
	Assignor      string      `cbor:"assignor,omitempty"`
	Target        []Partition `cbor:"target,omitempty"`   // what it is to have in the end, in order
	Assigned      holdings    `cbor:"assigned,omitempty"` // what it may read now
	Revoking      holdings    `cbor:"revoking,omitempty"` // what it has been told to give up, and may still be reading

	serial uint64 // rises with each new member, and is the key under which it is saved
	heard  time.Time
	due    time.Time // if set, when it must have done its part of a rebalance
	timer  clock.Timer
}

func (m *member) isClassic() bool { return len(m.Protocols) > 0 }

// optional returns nil for an empty text, as Kafka's protocol has it for what is not set.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// deadline returns when a member is dropped if nothing more is heard from it.
func (m *member) deadline(now time.Time) time.Time {
	if m.joining != nil || m.syncing != nil {
		return now.Add(m.SessionTimeout) // It is waiting for an answer, so its silence is not its fault.
	}
	at := m.heard.Add(m.SessionTimeout)
	if !m.due.IsZero() && m.due.Before(at) {
		return m.due
	}
	return at
}

// hear notes that a member is alive.
func (g *group) hear(m *member) { m.heard = g.coordinator.clock.Now() }

// expect gives a member a time within which to do its part of a rebalance.
func (g *group) expect(m *member, within time.Duration) {
	m.due = g.coordinator.clock.Now().Add(within)
	g.watch(m)
}

// watch drops a member at its deadline. It must be called again if that may have come nearer. A deadline that
// has moved away is found when the timer fires, so a heartbeat sets no timer.
func (g *group) watch(m *member) {
	c := g.coordinator
	if m.timer != nil {
		m.timer.Stop()
	}
	now := c.clock.Now()
	m.timer = c.clock.AfterFunc(m.deadline(now).Sub(now), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.closed || !g.has(m) {
			return
		}
		if now := c.clock.Now(); now.Before(m.deadline(now)) {
			g.watch(m)
			return
		}
		g.expel(m)
		g.settle()
	})
}
