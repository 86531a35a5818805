package broker

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/record"
)

// InitProducerID, versions 0 to 5, gives an idempotent producer a new id, always with epoch 0. A
// transactional producer is refused.
func init() { register(kmsg.InitProducerID, 0, 5, (*connection).initProducerID) }

func (c *connection) initProducerID(request *kmsg.InitProducerIDRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
	if request.TransactionalID != nil {
		response.ErrorCode = c.code("", errNoTransactions)
		response.ProducerID = -1
		response.ProducerEpoch = -1
	} else {
		response.ProducerID = record.NewProducerID()
		response.ProducerEpoch = 0
	}
	return response
}
