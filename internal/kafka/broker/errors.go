package broker

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// refusal is an error with the code that a client gets for it.
type refusal struct {
	code *kerr.Error
	error
}

func (r refusal) Unwrap() []error { return []error{r.code, r.error} }

func refuse(code *kerr.Error, format string, args ...any) error {
	return refusal{code, fault.New(syscall.EINVAL, format, args...)}
}

// codes is searched in order.
var codes = []struct {
	cause error
	code  *kerr.Error
}{
	{engine.ErrNoTopic, kerr.UnknownTopicOrPartition},
	{engine.ErrNoPartition, kerr.UnknownTopicOrPartition},
	{segmentset.ErrRemoved, kerr.UnknownTopicOrPartition},
	{engine.ErrExists, kerr.TopicAlreadyExists},
	{partition.ErrReadOnly, kerr.TopicAuthorizationFailed}, // no client tries that again
	{partition.ErrTooManyCursors, kerr.InvalidCommitOffsetSize},
	{partition.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{partition.ErrOldEpoch, kerr.InvalidProducerEpoch},
	{partition.ErrUnknownProducer, kerr.UnknownProducerID},
	{record.ErrChecksum, kerr.CorruptMessage},
	{admit.ErrTimestamp, kerr.InvalidTimestamp},
	{syscall.EMSGSIZE, kerr.MessageTooLarge},
	{syscall.EINVAL, kerr.InvalidRecord},
	{syscall.ERANGE, kerr.OffsetOutOfRange},
}

func codeOf(err error) int16 {
	if err == nil {
		return 0
	} else if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	} else if errors.As(err, new(*segment.DamageError)) {
		return kerr.CorruptMessage.Code
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.code.Code
		}
	}
	return kerr.KafkaStorageError.Code // clients try again
}

// explain returns the code and the message for an error, which may be nil. It tells .errors too, unless
// clients meet that error in the ordinary course of things.
func (c *connection) explain(path string, err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	code := codeOf(err)
	isOrdinary := code == kerr.UnknownTopicOrPartition.Code || code == kerr.OffsetOutOfRange.Code || code == kerr.TopicAlreadyExists.Code
	if !isOrdinary && c.ctx.Err() == nil {
		c.Report(fmt.Sprintf("%.260s", path), fault.New(fault.Errno(err), "a Kafka client was refused: %w", err))
	}
	return code, new(fmt.Sprintf("%.1000s", err))
}

func (c *connection) code(path string, err error) int16 {
	code, _ := c.explain(path, err)
	return code
}

// errNoTransactions has the one code that every client takes as final for a transactional producer.
var errNoTransactions = refuse(kerr.TransactionalIDAuthorizationFailed, "topicfs has no transactions; leave transactional.id unset")
