package group

import (
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/sys/fault"
)

// docs/groups.md lists these limits, so change it with them.
const (
	maxMembers      = 1000      // of all groups
	maxSubscription = 256 << 10 // all that a member says about itself
	itemOverhead    = 140       // what a protocol counts for in that, beside its bytes
	maxAssigned     = 200_000   // partitions, in all groups that run the consumer protocol
	maxEmptyGroups  = 1000      // those whose type and generation are remembered
	maxEmptyGroup   = 1024      // the bytes of such a group's id and protocol type
	maxPattern      = 4096      // the bytes of a regular expression
	maxPatternSteps = 10_000    // its size once it is compiled

	// A classic member chooses its session within these bounds.
	minSession = time.Second
	maxSession = 30 * time.Minute

	// Under the consumer protocol, the broker chooses.
	consumerSession   = 45 * time.Second
	heartbeatInterval = time.Second
	hurriedInterval   = 100 * time.Millisecond // while a member has yet to reach its target
)

// refuse returns an error that has both a code for the client and a cause for the user.
func refuse(code *kerr.Error, format string, args ...any) error {
	return fault.New(syscall.EINVAL, "%w", fault.Of(code, format, args...))
}

func checkSize(size int) error {
	if size > maxSubscription {
		return refuse(kerr.InvalidRequest, "a member's subscription takes %d bytes, and the limit is %d", size, maxSubscription)
	}
	return nil
}
