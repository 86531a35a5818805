package group

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of group, under the names that Kafka has for them.
const (
	Classic  = "classic"
	Consumer = "consumer"
)

// Summary is a group's line in a list.
type Summary struct {
	Type, ProtocolType string
	State              State
}

func (g *group) summary() Summary {
	if !g.AssignsItself {
		return Summary{Classic, g.ProtocolType, g.State}
	}
	return Summary{Consumer, g.ProtocolType, g.consumerState()}
}

func (g *group) consumerState() State {
	if len(g.members) == 0 {
		return Empty
	}
	if g.TargetEpoch != g.Generation {
		return assigning
	}
	for _, m := range g.members {
		if !g.isOnTarget(m) {
			return reconciling
		}
	}
	return stable
}

// List returns the groups that have members, and those that are remembered, by id.
func (c *Coordinator) List() map[string]Summary {
	c.mu.Lock()
	defer c.mu.Unlock()
	summaries := map[string]Summary{}
	for id, g := range c.groups {
		summaries[id] = g.summary()
	}
	return summaries
}

// Knows reports whether a group has members, or is remembered.
func (c *Coordinator) Knows(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.groups[id] != nil
}

// DescribeClassic describes a classic group. Any other is Dead.
func (c *Coordinator) DescribeClassic(id string) kmsg.DescribeGroupsResponseGroup {
	c.mu.Lock()
	defer c.mu.Unlock()
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.Group = id
	described.State = string(Dead)
	g := c.groups[id]
	if g == nil || g.AssignsItself {
		return described
	}
	described.State = string(g.State)
	described.ProtocolType = g.ProtocolType
	if g.State == stable {
		described.Protocol = g.Protocol
	}
	for _, m := range g.inOrder() {
		shown := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.ID, InstanceID: optional(m.Instance), ClientID: m.ClientID, ClientHost: m.Host, MemberAssignment: m.Assignment}
		if g.State == stable {
			shown.ProtocolMetadata = m.metadata(g.Protocol)
		}
		described.Members = append(described.Members, shown)
	}
	return described
}

// DescribeConsumer describes a group that runs the consumer protocol. It reports false for any other.
func (c *Coordinator) DescribeConsumer(id string) (_ kmsg.ConsumerGroupDescribeResponseGroup, found bool) {
	const classicMember, consumerMember = 0, 1
	c.mu.Lock()
	defer c.mu.Unlock()
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.Group = id
	g := c.groups[id]
	if g == nil || !g.AssignsItself {
		return described, false
	}
	described.State = string(g.consumerState())
	described.Epoch = g.Generation
	described.AssignmentEpoch = g.TargetEpoch
	described.AssignorName = g.assignor()
	known := c.topics()
	for _, m := range g.inOrder() {
		owned := holdings{}
		maps.Copy(owned, m.Assigned)
		maps.Copy(owned, m.Revoking)
		shown := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID:             m.ID,
			InstanceID:           optional(m.Instance),
			RackID:               optional(m.Rack),
			MemberEpoch:          m.Epoch,
			ClientID:             m.ClientID,
			ClientHost:           m.Host,
			SubscribedTopics:     m.Topics,
			SubscribedTopicRegex: new(m.Pattern),
			Assignment:           kmsg.Assignment{TopicPartitions: known.named(owned.inOrder())},
			TargetAssignment:     kmsg.Assignment{TopicPartitions: known.named(m.Target)},
			MemberType:           consumerMember,
		}
		if m.isClassic() {
			shown.MemberType = classicMember
		}
		described.Members = append(described.Members, shown)
	}
	return described, true
}

// named gathers partitions that are in order under their topics' names. It leaves out topics that are gone.
func (known *catalog) named(partitions []Partition) (topics []kmsg.AssignmentTopicPartition) {
	for _, t := range byTopic(partitions) {
		if name, exists := known.names[t.Topic]; exists {
			topics = append(topics, kmsg.AssignmentTopicPartition{TopicID: t.Topic, Topic: name, Partitions: t.Numbers})
		}
	}
	return topics
}
