package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
)

// WriteTxnMarkers, versions 1 and 2, is how an administrator aborts a producer's open transaction. One of this
// store's own is aborted in all its partitions, and its holder is fenced, so that no part of it can be committed.
// A marker that commits is refused, since only the coordinator may decide that.
func init() { register(kmsg.WriteTxnMarkers, 1, 2, (*connection).writeTxnMarkers) }

func (c *connection) writeTxnMarkers(request *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	for _, marker := range request.Markers {
		ofMarker := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, topic := range marker.Topics {
			answer := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic}
			for _, number := range topic.Partitions {
				code := c.code(pathOf(topic.Topic, number), c.abortByMarker(marker, topic.Topic, number))
				answer.Partitions = append(answer.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: number, ErrorCode: code})
			}
			ofMarker.Topics = append(ofMarker.Topics, answer)
		}
		response.Markers = append(response.Markers, ofMarker)
	}
	return response
}

func (s *Server) abortByMarker(marker kmsg.WriteTxnMarkersRequestMarker, topic string, number int32) error {
	if marker.Committed {
		return refuse(kerr.ClusterAuthorizationFailed, "only its producer can commit a transaction")
	}
	if s.ReadOnly() {
		return refusal{kerr.ClusterAuthorizationFailed, partition.ErrReadOnly}
	}
	log, err := s.partition(topic, number)
	if errors.Is(err, errGap) {
		return nil
	}
	if err != nil {
		return err
	}
	open, isOpen := openTransactionOf(log, marker.ProducerID)
	if !isOpen {
		return nil
	}
	if marker.ProducerEpoch < open.Producer.Epoch {
		return refuse(kerr.InvalidProducerEpoch, "the open transaction of producer %d has epoch %d, not %d", marker.ProducerID, open.Producer.Epoch, marker.ProducerEpoch)
	}
	if err := s.Store.Transactions().AbortProducer(log, marker.ProducerID); err != nil {
		return err
	}
	return log.Sync()
}
