package wiretest

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs/crashfs"
)

var decompressor = kgo.DefaultDecompressor()

// Consume fetches from want.Offset on until nothing more comes, and returns the records that a client
// would hand to its user. disk has the partition's files.
func Consume(ctx context.Context, log *partition.Partition, disk *crashfs.Disk, want segment.Want) (records []record.Record, _ error) {
	want.AtLeastOne = true
	options := kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadUncommitted()}
	if want.Committed {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for {
		response, err := fetch(ctx, log, disk, want)
		if err != nil || len(response.RecordBatches) == 0 {
			return records, err
		}
		options.Offset = want.Offset
		fetched, next := kgo.ProcessFetchPartition(options, &response, decompressor, nil)
		if fetched.Err != nil {
			return records, fetched.Err
		}
		if next <= want.Offset {
			return records, fmt.Errorf("a consumer gets no further than offset %d", want.Offset)
		}
		for _, r := range fetched.Records {
			records = append(records, record.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value})
		}
		want.Offset = next
	}
}

func fetch(ctx context.Context, log *partition.Partition, disk *crashfs.Disk, want segment.Want) (response kmsg.FetchResponseTopicPartition, _ error) {
	run, err := log.Fetch(ctx, want)
	if err != nil || run.Size == 0 {
		return response, err
	}
	defer run.Release()
	for _, aborted := range run.Aborted {
		response.AbortedTransactions = append(response.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{
			ProducerID:  aborted.Producer,
			FirstOffset: aborted.Offset,
		})
	}
	response.RecordBatches = make([]byte, run.Size)
	_, err = disk.ReadDescriptor(run.Fd, response.RecordBatches, run.Position)
	return response, err
}
