package broker

import (
	"errors"
	"fmt"
	"slices"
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

// codes gives Kafka's code for each of the store's errors. The first match counts.
var codes = []struct {
	cause error
	code  *kerr.Error
}{
	{engine.ErrNoTopic, kerr.UnknownTopicOrPartition},
	{engine.ErrNoTopicID, kerr.UnknownTopicID},
	{engine.ErrNoPartition, kerr.UnknownTopicOrPartition},
	{segmentset.ErrRemoved, kerr.UnknownTopicOrPartition},
	{engine.ErrExists, kerr.TopicAlreadyExists},
	{partition.ErrReadOnly, kerr.TopicAuthorizationFailed}, // Clients do not retry after this code.
	{partition.ErrTooManyCursors, kerr.InvalidCommitOffsetSize},
	{partition.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{partition.ErrOldEpoch, kerr.InvalidProducerEpoch},
	{record.ErrChecksum, kerr.CorruptMessage},
	{admit.ErrTimestamp, kerr.InvalidTimestamp},
	{syscall.EMSGSIZE, kerr.MessageTooLarge},
	{syscall.EINVAL, kerr.InvalidRecord},
	{syscall.ERANGE, kerr.OffsetOutOfRange},
}

func codeOf(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	if errors.As(err, new(*segment.DamageError)) {
		return kerr.CorruptMessage.Code
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.code.Code
		}
	}
	return kerr.KafkaStorageError.Code // Clients retry after this code.
}

// ordinaryCodes are those that healthy clients meet all the time.
var ordinaryCodes = []int16{
	kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.OffsetOutOfRange.Code, kerr.TopicAlreadyExists.Code, kerr.FencedLeaderEpoch.Code,
	kerr.ConcurrentTransactions.Code,
}

// explain returns the code and the message for an error, which may be nil. It also reports the error for
// .errors, unless its code is an ordinary one.
func (c *connection) explain(path string, err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	code := codeOf(err)
	if !slices.Contains(ordinaryCodes, code) && c.ctx.Err() == nil {
		c.Report(fmt.Sprintf("%.260s", path), fault.New(fault.Errno(err), "a Kafka client was refused: %w", err))
	}
	return code, new(fmt.Sprintf("%.1000s", err))
}

func (c *connection) code(path string, err error) int16 {
	code, _ := c.explain(path, err)
	return code
}

// groupCode is code for a request about a consumer group. A fault of the store becomes
// CoordinatorNotAvailable, after which consumers and tools retry.
func (c *connection) groupCode(err error) int16 {
	if err == nil || errors.As(err, new(*kerr.Error)) {
		return c.memberCode(err)
	}
	if c.code("", err) == kerr.TopicAuthorizationFailed.Code {
		return kerr.GroupAuthorizationFailed.Code
	}
	return kerr.CoordinatorNotAvailable.Code
}
