package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These requests move replicas and leaders between brokers. With one broker there is never anything to do.
//
// ListPartitionReassignments, version 0, lists none. AlterPartitionReassignments, versions 0 and 1, takes only
// the assignment that each partition has. ElectLeaders, versions 0 to 2, says that no election is needed.
func init() {
	register(kmsg.ListPartitionReassignments, 0, 0, (*connection).listReassignments)
	register(kmsg.AlterPartitionAssignments, 0, 1, (*connection).alterReassignments)
	register(kmsg.ElectLeaders, 0, 2, describing((*connection).electLeaders))
}

func (*connection) listReassignments(request *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	return request.ResponseKind()
}

func (c *connection) alterReassignments(request *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange
	checkPartition := c.partitionChecker()
	for _, topic := range request.Topics {
		results := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: asked.Partition}
			switch err := checkPartition(topic.Topic, asked.Partition); {
			case err != nil:
				result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
			case asked.Replicas == nil: // This cancels a reassignment.
				result.ErrorCode = kerr.NoReassignmentInProgress.Code
			default:
				result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, checkReplicas(asked.Replicas))
			}
			results.Partitions = append(results.Partitions, result)
		}
		response.Topics = append(response.Topics, results)
	}
	return response
}

func (c *connection) electLeaders(request *kmsg.ElectLeadersRequest) kmsg.Response {
	const preferred, unclean = 0, 1
	response := request.ResponseKind().(*kmsg.ElectLeadersResponse)
	if request.ElectionType != preferred && request.ElectionType != unclean {
		response.ErrorCode = c.code("", refuse(kerr.InvalidRequest, "there is no type of election with the number %d", request.ElectionType))
		return response
	}
	if request.Topics == nil { // This means all topics, and their partitions that need no election are left out.
		for _, t := range c.Store.Topics() {
			if t.PartitionCount() > 0 {
				response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Name()})
			}
		}
	}
	checkPartition := c.partitionChecker()
	for _, topic := range request.Topics {
		results := kmsg.ElectLeadersResponseTopic{Topic: topic.Topic}
		for _, number := range topic.Partitions {
			result := kmsg.ElectLeadersResponseTopicPartition{Partition: number, ErrorCode: kerr.ElectionNotNeeded.Code}
			if err := checkPartition(topic.Topic, number); err != nil {
				result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
			}
			results.Partitions = append(results.Partitions, result)
		}
		response.Topics = append(response.Topics, results)
	}
	return response
}
