package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/kafka/broker/group"
)

// TxnOffsetCommit, versions 0 to 6, gives a transaction offsets to save when it commits, as OffsetCommit would.
// Until it ends, an OffsetFetch that wants stable offsets is told to ask again.
//
// From version 3 the producer says which member has read the records, and one that has lost its partitions is
// refused. Version 5 begins a transaction if none is open, and version 6 names topics by id.
func init() { register(kmsg.TxnOffsetCommit, 0, 6, (*connection).txnOffsetCommit) }

const txnOffsetsByID = 6

func (c *connection) txnOffsetCommit(request *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
	var commits []commit
	for _, topic := range request.Topics {
		t, topicErr := c.topicOfOffsets(topic.Topic, topic.TopicID, request.Version >= txnOffsetsByID)
		results := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(topic.Partitions))
		for i, part := range topic.Partitions {
			results[i].Partition = part.Partition
			if topicErr != nil {
				results[i].ErrorCode = codeOf(topicErr)
				continue
			}
			commits = c.appendCommit(commits, t, part.Partition, cursorOf(part.Offset, part.LeaderEpoch, part.Metadata), &results[i].ErrorCode)
		}
		response.Topics = append(response.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: results})
	}
	if len(commits) == 0 {
		return response
	}
	err := c.addOffsets(request, commits)
	if err == nil {
		return response
	}
	var code int16
	if errors.As(err, new(*kerr.Error)) {
		code = c.memberCode(err)
	} else {
		code = c.transactionCode(request, request.TransactionalID, err)
	}
	for _, one := range commits {
		*one.code = code
	}
	return response
}

// addOffsets adds the offsets to the transaction, but for those whose metadata is too large.
func (c *connection) addOffsets(request *kmsg.TxnOffsetCommitRequest, commits []commit) error {
	who := holderClaim(request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	// To begin a transaction takes a sync, so that is done before the lock is taken.
	if err := c.Store.Transactions().AddOffsets(who, joiningOf(request)); err != nil {
		return err
	}
	partitions := partitionsOf(commits)
	var offsets []txn.Offset
	for _, one := range c.withoutLongNotes(commits) {
		log, err := c.partitionToChange(one.at.topic, one.at.number, func(*engine.Topic) error { return c.checkReader(request, partitions) })
		if err != nil {
			return err
		}
		cursor, to := partition.CursorFor(request.Group, one.cursor)
		offsets = append(offsets, txn.Offset{Partition: log, Cursor: cursor, To: to})
	}
	c.pendingMu.Lock()
	defer c.pendingMu.Unlock()
	if err := c.checkReader(request, partitions); err != nil {
		return err
	}
	return c.Store.Transactions().AddOffsets(who, txn.MustHaveJoined, offsets...)
}

// checkReader fails unless the member that the producer names may commit offsets for the partitions.
func (s *Server) checkReader(request *kmsg.TxnOffsetCommitRequest, partitions []group.Partition) error {
	err := s.groups.MayCommitInTransaction(claimOf(request.Group, request.MemberID, request.InstanceID, request.Generation), partitions)
	if errors.Is(err, kerr.StaleMemberEpoch) && request.Version < txnOffsetsByID { // Older producers know only the classic code.
		return kerr.IllegalGeneration
	}
	return err
}

// isPending reports whether a transaction has yet to decide an offset. Look at the offset only afterwards.
func (s *Server) isPending(at topicPartition, cursor string) bool {
	s.pendingMu.Lock()
	defer s.pendingMu.Unlock()
	return at.log != nil && s.Store.Transactions().IsPending(at.log, cursor)
}
