package engine

import (
	"syscall"

	"topicfs/internal/sys/fault"
)

// Each of these also matches its errno under errors.Is.
var (
	// ErrLocked comes from Open while another store or a broker uses the directory.
	ErrLocked = fault.New(syscall.EBUSY, "the data directory is in use")
	// ErrNoTopic is for a topic that does not exist.
	ErrNoTopic = fault.New(syscall.ENOENT, "there is no such topic")
	// ErrNoPartition is for a partition that does not exist.
	ErrNoPartition = fault.New(syscall.ENOENT, "there is no such partition")
	// ErrExists comes from creating a topic or a partition a second time.
	ErrExists = fault.New(syscall.EEXIST, "it exists")
	// ErrHasPartitions comes from removing a topic that is not empty.
	ErrHasPartitions = fault.New(syscall.ENOTEMPTY, "the topic has partitions")
)
