package broker

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
)

// ConsumerGroupHeartbeat, versions 0 and 1, is the whole of the consumer protocol. With it a member joins,
// says what it subscribes to and what it reads, hears what it may read, and leaves.
//
// In version 1 a member makes up its own id, and may subscribe by a regular expression.
func init() { register(kmsg.ConsumerGroupHeartbeat, 0, 1, (*connection).consumerGroupHeartbeat) }

func (c *connection) consumerGroupHeartbeat(request *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ConsumerGroupHeartbeatResponse)
	told, err := c.beat(request)
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.explainToMember(err)
		return response
	}
	response.MemberID = &told.MemberID
	response.MemberEpoch = told.Epoch
	response.HeartbeatIntervalMillis = int32(told.Interval.Milliseconds())
	if told.Assigned != nil {
		response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
	}
	for _, t := range told.Assigned {
		response.Assignment.Topics = append(response.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.Topic, Partitions: t.Numbers})
	}
	return response
}

func (c *connection) beat(request *kmsg.ConsumerGroupHeartbeatRequest) (group.Told, error) {
	isBlank := func(text *string) bool { return text != nil && strings.TrimSpace(*text) == "" }
	if request.Version >= 1 && isBlank(&request.MemberID) || isBlank(request.InstanceID) || isBlank(request.RackID) {
		return group.Told{}, refuse(kerr.InvalidRequest, "a heartbeat has an empty member id, instance id or rack")
	}
	beat := group.Beat{
		Claim:            claimOf(request.Group, request.MemberID, request.InstanceID, request.MemberEpoch),
		Client:           c.client(),
		RebalanceTimeout: time.Duration(request.RebalanceTimeoutMillis) * time.Millisecond,
		Rack:             request.RackID,
		Pattern:          request.SubscribedTopicRegex,
		Assignor:         request.ServerAssignor,
		Topics:           request.SubscribedTopicNames,
	}
	if request.Topics != nil {
		beat.Owned = []group.Partition{}
	}
	for _, t := range request.Topics {
		for _, number := range t.Partitions {
			beat.Owned = append(beat.Owned, group.Partition{Topic: t.TopicID, Number: number})
		}
	}
	return c.groups.Beat(beat)
}
