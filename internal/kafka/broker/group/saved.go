package group

import (
	"slices"

	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/handover"
)

func (g *group) key() handover.Key {
	return handover.Key{Kind: handover.Group, Name: name.CursorOf(g.ID)}
}

// save leaves the group for the next worker. Each member has a key of its own, so that only those which have
// changed are written.
func (g *group) save() {
	groupKey := g.key()
	changes := []handover.Change{handover.Put(groupKey, g)}
	for m := range g.unsaved {
		key := handover.Key{Kind: handover.GroupMember, Name: groupKey.Name, ID: m.serial}
		if g.has(m) {
			changes = append(changes, handover.Put(key, m))
		} else {
			changes = append(changes, handover.Delete(key))
		}
	}
	g.coordinator.saved.Apply(changes...)
	g.unsaved = map[*member]bool{}
}

// restore takes over the groups that an earlier worker saved.
func (c *Coordinator) restore() {
	members := map[string][]*member{}
	for _, key := range c.saved.Keys(handover.GroupMember) {
		c.lastSerial = max(c.lastSerial, key.ID)
		if m, found := handover.Load[*member](c.saved, key); found {
			m.serial = key.ID
			members[key.Name] = append(members[key.Name], m)
		}
	}
	for _, key := range c.saved.Keys(handover.Group) {
		if g, found := handover.Load[*group](c.saved, key); found {
			g.prepare(c)
			g.resume(members[key.Name])
		}
	}
}

// resume gives a restored group its members, each with its whole time-outs before it.
func (g *group) resume(members []*member) {
	for _, m := range members {
		if g.coordinator.makeRoom(g) != nil {
			g.unsaved[m] = true // It will be told that it is unknown, and will join again.
			continue
		}
		g.add(m)
		if len(m.Revoking) > 0 {
			g.expect(m, m.RebalanceTimeout)
		}
	}
	if len(g.members) == 0 {
		g.State = Empty
	} else if !g.AssignsItself {
		g.leader = members[0]
		g.enter(g.State)
	}
	g.settle()
}

// Forget drops the saved groups, for a worker that serves no clients. A later coordinator would otherwise take
// back their cursors from the programs that have locked them since.
func Forget(saved handover.Store) {
	for _, key := range slices.Concat(saved.Keys(handover.Group), saved.Keys(handover.GroupMember)) {
		saved.Apply(handover.Delete(key))
	}
}
