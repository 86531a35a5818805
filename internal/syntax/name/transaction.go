package name

import (
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

const (
	// TransactionPrefix begins the name of the file, in a partition's cursors/, that begins and commits
	// transactions. The name of the cursor that they move follows it.
	TransactionPrefix = "transaction="
	// WithinPrefix begins the name of a log that appends within a transaction. The transaction's name
	// follows it, and then any suffix of a format.
	WithinPrefix = "log+"

	longestTransaction = 64
)

// CheckTransaction fails with EINVAL unless s can be the name of a transaction in a mount.
func CheckTransaction(s string) error {
	isForeign := func(r rune) bool { return !isWordCharacter(r) }
	if s == "" || len(s) > longestTransaction || strings.ContainsFunc(s, isForeign) {
		return fault.New(syscall.EINVAL, "%.80q is no name for a transaction; one has 1 to %d of A-Z a-z 0-9 _ -", s, longestTransaction)
	}
	return nil
}
