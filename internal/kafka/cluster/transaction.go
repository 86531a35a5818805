package cluster

import (
	"context"
	"syscall"

	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

var errNoTransactions = fault.New(syscall.ENOTSUP, "a cluster's mount has no transactions")

func (*remotePartition) Begin(context.Context, string) (backend.Transaction, error) {
	return nil, errNoTransactions
}

func (*member) Begin(context.Context, int) (backend.Transaction, error) {
	return nil, errNoTransactions
}
