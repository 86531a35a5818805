package broker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/record"
)

// InitProducerID, versions 0 to 5, gives an idempotent producer a new id, always with epoch 0. A transactional
// producer gets the id of its name and the next epoch. That aborts the name's open transaction, and fences its last holder.
//
// From version 3 a producer can say which id and epoch it has, and is then refused if it has been fenced itself.
func init() { register(kmsg.InitProducerID, 0, 5, (*connection).initProducerID) }

var noProducer = record.Producer{ID: -1, Epoch: -1}

func (c *connection) initProducerID(request *kmsg.InitProducerIDRequest) kmsg.Response {
	producer, err := c.producerFor(request)
	if err != nil {
		producer = noProducer
	}
	response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
	response.ErrorCode = c.transactionCode(request, textOf(request.TransactionalID), err)
	response.ProducerID = producer.ID
	response.ProducerEpoch = producer.Epoch
	return response
}

func (s *Server) producerFor(request *kmsg.InitProducerIDRequest) (record.Producer, error) {
	current := &record.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
	switch {
	case *current == noProducer:
		current = nil
	case current.ID == noProducer.ID || current.Epoch == noProducer.Epoch:
		return noProducer, refuse(kerr.InvalidRequest, "InitProducerID must give both a producer id and an epoch, or neither")
	}
	if request.TransactionalID == nil {
		return record.Producer{ID: record.NewProducerID()}, nil
	}
	timeout := time.Duration(request.TransactionTimeoutMillis) * time.Millisecond
	return s.Store.Transactions().Init(*request.TransactionalID, timeout, current)
}
