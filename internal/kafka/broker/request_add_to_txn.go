package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/engine/txn"
)

// AddPartitionsToTxn, versions 0 to 3, and AddOffsetsToTxn, versions 0 to 4, begin a transaction if none is open.
// A client that does not follow KIP-890 must send them before it writes to a partition, or commits offsets. If
// one of the partitions does not exist, none is added.
//
// The later versions of AddPartitionsToTxn are only for brokers to ask each other.
func init() {
	register(kmsg.AddPartitionsToTxn, 0, 3, (*connection).addPartitionsToTxn)
	register(kmsg.AddOffsetsToTxn, 0, 4, (*connection).addOffsetsToTxn)
}

func (c *connection) addPartitionsToTxn(request *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	checkExists := c.partitionChecker()
	var sharedCode int16
	for _, topic := range request.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, number := range distinct(topic.Partitions) {
			code := codeOf(checkExists(topic.Topic, number))
			if code != 0 {
				sharedCode = kerr.OperationNotAttempted.Code
			}
			answer.Partitions = append(answer.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: number, ErrorCode: code})
		}
		response.Topics = append(response.Topics, answer)
	}
	if sharedCode == 0 {
		who := holderClaim(request.TransactionalID, request.ProducerID, request.ProducerEpoch)
		sharedCode = c.transactionCode(request, who.Name, c.addPartitions(who, request.Topics))
	}
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			if result := &topic.Partitions[i]; result.ErrorCode == 0 {
				result.ErrorCode = sharedCode
			}
		}
	}
	return response
}

func (s *Server) addPartitions(who txn.Claim, topics []kmsg.AddPartitionsToTxnRequestTopic) error {
	var logs []*partition.Partition
	for _, topic := range topics {
		for _, number := range topic.Partitions {
			log, err := s.partitionToChange(topic.Topic, number, s.asHolder(who))
			if err != nil {
				return err
			}
			logs = append(logs, log)
		}
	}
	return s.Store.Transactions().Add(who, distinct(logs)...)
}

func (c *connection) addOffsetsToTxn(request *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AddOffsetsToTxnResponse)
	who := holderClaim(request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	response.ErrorCode = c.transactionCode(request, who.Name, c.Store.Transactions().Add(who))
	return response
}
