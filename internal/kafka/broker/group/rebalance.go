package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has the steps that a whole classic group takes, and the answers that wait for them.

// enter puts the group into a state. In a rebalance, each step waits as long as the most patient member asked.
func (g *group) enter(next State) {
	g.State = next
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	for _, m := range g.members {
		if next == stable {
			m.due = time.Time{}
		} else {
			g.expect(m, longest)
		}
	}
}

// rebalance has every member join again.
func (g *group) rebalance() {
	if g.State == preparing {
		return
	}
	for _, m := range g.members {
		g.answerSync(m, Synced{Err: kerr.RebalanceInProgress})
	}
	g.enter(preparing)
}

// startGeneration answers the members, which have all joined. The oldest of them leads.
func (g *group) startGeneration() {
	g.Generation++
	g.Protocol = g.elect()
	members := g.inOrder()
	if len(members) == 0 {
		g.leader = nil
		g.enter(Empty)
		return
	}
	g.leader = members[0]
	for _, m := range members {
		m.Epoch = g.Generation
		g.unsaved[m] = true
		g.answerJoin(m, g.welcome(m))
	}
	g.enter(completing)
}

// handOut ends a rebalance with the leader's assignments.
func (g *group) handOut(assignments map[string][]byte) {
	g.enter(stable)
	for _, m := range g.members {
		m.Assignment = assignments[m.ID]
		g.unsaved[m] = true
		g.answerSync(m, g.synced(m, m.Assignment))
	}
}

func (g *group) welcome(m *member) Joined {
	answer := Joined{MemberID: m.ID, Leader: g.leader.ID, Protocol: g.Protocol, Generation: g.Generation}
	if m != g.leader {
		return answer
	}
	for _, m := range g.inOrder() {
		answer.Members = append(answer.Members, kmsg.JoinGroupResponseMember{MemberID: m.ID, InstanceID: optional(m.Instance), ProtocolMetadata: m.metadata(g.Protocol)})
	}
	return answer
}

// welcomeBack answers a static member that has restarted, with no rebalance. A leader must not assign the
// partitions anew. If it cannot be told so, it is told that another member leads.
func (g *group) welcomeBack(m *member, canSkipAssignment bool) {
	answer := g.welcome(m)
	if m == g.leader && canSkipAssignment {
		answer.SkipAssignment = true
	} else if m == g.leader {
		answer.Leader = "former-" + m.ID
		answer.Members = nil
	}
	g.answerJoin(m, answer)
}

// protocolOf returns the protocol that a classic member has been told to use.
func (g *group) protocolOf(m *member) string {
	if g.AssignsItself {
		return m.Protocols[0].Name
	}
	return g.Protocol
}

func (g *group) synced(m *member, assignment []byte) Synced {
	return Synced{ProtocolType: g.ProtocolType, Protocol: g.protocolOf(m), Assignment: assignment}
}

// answerJoin has settle answer the member's JoinGroup, if one is waiting.
func (g *group) answerJoin(m *member, answer Joined) {
	if to := m.joining; to != nil {
		g.answers = append(g.answers, func() { to <- answer })
		m.joining = nil
		g.joiners--
		g.hear(m)
		g.watch(m)
	}
}

// answerSync has settle answer the member's SyncGroup, if one is waiting.
func (g *group) answerSync(m *member, answer Synced) {
	if to := m.syncing; to != nil {
		g.answers = append(g.answers, func() { to <- answer })
		m.syncing = nil
		g.hear(m)
		g.watch(m)
	}
}

// dismiss fails the member's JoinGroup or SyncGroup, if one is waiting.
func (g *group) dismiss(m *member, cause error) {
	g.answerJoin(m, Joined{Err: cause, MemberID: m.ID})
	g.answerSync(m, Synced{Err: cause})
}
