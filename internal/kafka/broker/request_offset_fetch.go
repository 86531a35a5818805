package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/syntax/name"
)

// OffsetFetch, versions 1 to 10, returns a group's cursors, or -1 for a partition that has none. A group or a
// partition that is named twice is answered once, so a small request cannot ask for a huge answer.
//
// From version 2, no list of topics asks for all of the group's cursors. From version 7 a client can ask to be
// refused an offset that a transaction has yet to decide. Version 8 asks about several groups, version 9 checks a
// member's epoch, and version 10 names topics by id.
func init() { register(kmsg.OffsetFetch, 1, 10, describing((*connection).offsetFetch)) }

func (c *connection) offsetFetch(request *kmsg.OffsetFetchRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetFetchResponse)
	if request.Version >= 8 {
		response.Groups = c.fetchOffsets(request, request.Groups)
		return response
	}
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = request.Group
	if request.Topics != nil || request.Version < 2 {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, topic := range request.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	answer := c.fetchOffsets(request, []kmsg.OffsetFetchRequestGroup{asked})[0]
	response.ErrorCode = answer.ErrorCode
	for _, topic := range answer.Topics {
		older := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			older.Partitions = append(older.Partitions, kmsg.OffsetFetchResponseTopicPartition(part))
		}
		response.Topics = append(response.Topics, older)
	}
	return response
}

func (c *connection) fetchOffsets(request *kmsg.OffsetFetchRequest, groups []kmsg.OffsetFetchRequestGroup) (answers []kmsg.OffsetFetchResponseGroup) {
	var ids, wantingAll []string
	byID := map[string]*groupOffsets{}
	for _, asked := range groups {
		offsets := byID[asked.Group]
		if offsets == nil {
			offsets = c.newGroupOffsets(request, asked.Group)
			byID[asked.Group] = offsets
			ids = append(ids, asked.Group)
		}
		if err := c.groups.MayFetchOffsets(claimOf(asked.Group, textOf(asked.MemberID), nil, asked.MemberEpoch)); err != nil {
			offsets.answer.ErrorCode = codeOf(err)
			continue
		}
		if asked.Topics == nil {
			wantingAll = append(wantingAll, asked.Group)
		}
		for _, topic := range asked.Topics {
			for _, number := range topic.Partitions {
				offsets.add(topicKey{topic.Topic, topic.TopicID}, number)
			}
		}
	}
	saved, err := c.partitionsOfGroups(wantingAll)
	for _, id := range distinct(wantingAll) {
		if err != nil {
			byID[id].answer.ErrorCode = c.groupCode(err)
		}
		for _, at := range saved[id] {
			byID[id].addSaved(at)
		}
	}
	for _, id := range ids {
		answers = append(answers, byID[id].answer)
	}
	return answers
}

// topicKey is a topic as a request names it: by its name or by its id, with the other left empty.
type topicKey struct {
	name string
	id   [16]byte
}

// groupOffsets builds the answer for one group.
type groupOffsets struct {
	*connection
	cursor      string
	isByID      bool
	wantsStable bool
	answer      kmsg.OffsetFetchResponseGroup
	places      map[topicKey]int // in answer.Topics
	answered    map[[2]int]bool  // by such a place and a partition's number
}

func (c *connection) newGroupOffsets(request *kmsg.OffsetFetchRequest, id string) *groupOffsets {
	return &groupOffsets{
		connection:  c,
		cursor:      name.CursorOf(id),
		isByID:      request.Version >= 10,
		wantsStable: request.RequireStable,
		answer:      kmsg.OffsetFetchResponseGroup{Group: id},
		places:      map[topicKey]int{},
		answered:    map[[2]int]bool{},
	}
}

func (g *groupOffsets) addSaved(at topicPartition) {
	if !g.isByID {
		g.add(topicKey{name: at.topic}, at.number)
	} else if t, err := g.Store.Topic(at.topic); err == nil {
		g.add(topicKey{id: t.ID()}, at.number)
	}
}

func (g *groupOffsets) add(topic topicKey, number int32) {
	place, isListed := g.places[topic]
	if !isListed {
		place = len(g.answer.Topics)
		g.places[topic] = place
		g.answer.Topics = append(g.answer.Topics, kmsg.OffsetFetchResponseGroupTopic{Topic: topic.name, TopicID: topic.id})
	}
	if key := [2]int{place, int(number)}; !g.answered[key] {
		g.answered[key] = true
		listed := &g.answer.Topics[place]
		listed.Partitions = append(listed.Partitions, g.lookUp(topic, number))
	}
}

func (g *groupOffsets) lookUp(topic topicKey, number int32) kmsg.OffsetFetchResponseGroupTopicPartition {
	const none = -1
	result := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: number, Offset: none, LeaderEpoch: none, Metadata: new("")}
	var at topicPartition
	topicName, err := g.topicName(topic.name, topic.id, g.isByID)
	if err == nil {
		at, err = g.placeForOffsets(topicName, number)
	}
	switch {
	case errors.Is(err, engine.ErrNoTopicID):
		result.ErrorCode = kerr.UnknownTopicID.Code
	case codeOf(err) == kerr.UnknownTopicOrPartition.Code:
	case err != nil: // Answering "no offset" here would make the consumer start afresh.
		result.ErrorCode = g.groupCode(err)
		g.answer.ErrorCode = result.ErrorCode
	case g.wantsStable && g.isPending(at, g.cursor):
		result.ErrorCode = kerr.UnstableOffsetCommit.Code
	default:
		saved, found := g.offsets.find(at, g.cursor)
		if found {
			result.Offset = saved.Committed()
			result.Metadata = &saved.Note
		}
		if found && saved.HasEpoch {
			result.LeaderEpoch = saved.Epoch
		}
	}
	return result
}
