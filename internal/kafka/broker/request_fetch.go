package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/sys/vfs"
)

// Fetch, versions 4 to 18, returns whole batches from an offset on, at most one run of a segment's bytes for
// each partition. If there are fewer than MinBytes, it waits for more, up to MaxWaitMillis. The batches go
// from the segment to the socket by sendfile. There are no fetch sessions, so each request names all of its
// partitions.
//
// Versions before 4 are for old formats of batches. From version 9 a client gives the leader epoch that it
// knows of, and from version 13 it names topics by id. What later versions add is mostly for replicas.
func init() { register(kmsg.Fetch, 4, 18, (*connection).fetch) }

const (
	fetchByID = 13
	// readCommitted is the isolation level that hides aborted and open transactions.
	readCommitted = 1
)

// fetchResponse is a response whose batches are still in their segments. Where a partition has batches, the
// response has placeholder instead, and runs says where they are, in the same order.
type fetchResponse struct {
	*kmsg.FetchResponse
	runs []fetchedRun
	size int
	// isDue means that it is sent without waiting for MinBytes, as when it has an error or more is ready.
	isDue bool
	// changes has the channels that are closed when one of its partitions changes.
	changes []reflect.SelectCase
}

type fetchedRun struct {
	partition.FetchResult
	path string
	want segment.Want
}

// placeholder marks where batches go in an encoded response. It is random and never sent, so a client cannot
// forge it in a topic's name.
var placeholder = []byte(rand.Text())

func (r *fetchResponse) release() {
	for _, run := range r.runs {
		run.Release()
	}
}

func (c *connection) fetch(request *kmsg.FetchRequest) kmsg.Response {
	// These two epochs begin and end a session, and name every partition. Any other goes on with one.
	if request.SessionEpoch != 0 && request.SessionEpoch != -1 {
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return response
	}
	waiting, stop := context.WithCancel(c.ctx)
	defer stop()
	defer c.Clock.AfterFunc(min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFetchWait), stop).Stop()
	for {
		response := c.gather(request)
		if response.isDue || response.size >= int(request.MinBytes) || waiting.Err() != nil {
			return response
		}
		response.release()
		reflect.Select(append(response.changes, receiving(waiting.Done())))
	}
}

func receiving(channel <-chan struct{}) reflect.SelectCase {
	return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(channel)}
}

func (c *connection) gather(request *kmsg.FetchRequest) *fetchResponse {
	response := &fetchResponse{FetchResponse: request.ResponseKind().(*kmsg.FetchResponse), isDue: len(request.Topics) == 0}
	for _, topic := range request.Topics {
		answer := kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		name, noTopic := c.topicName(topic.Topic, topic.TopicID, request.Version >= fetchByID)
		for _, part := range topic.Partitions {
			result := kmsg.NewFetchResponseTopicPartition()
			result.Partition = part.Partition
			result.RecordBatches = []byte{}
			result.HighWatermark = -1
			err := noTopic
			if err == nil {
				err = c.fetchPartition(request, response, name, part, &result)
			}
			result.ErrorCode = c.code(pathOf(name, part.Partition), err)
			response.isDue = response.isDue || err != nil
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// fetchPartition fills in one partition's result, and adds its run to the response.
func (c *connection) fetchPartition(request *kmsg.FetchRequest, response *fetchResponse, topic string,
	part kmsg.FetchRequestTopicPartition, result *kmsg.FetchResponseTopicPartition,
) error {
	if t, err := c.Store.Topic(topic); err == nil && !t.HasPartition(int(part.Partition)) {
		response.changes = append(response.changes, receiving(t.Changed()))
	}
	var run partition.FetchResult
	path := pathOf(topic, part.Partition)
	want := segment.Want{
		Offset: part.FetchOffset, Bytes: min(int(part.PartitionMaxBytes), min(int(request.MaxBytes), maxFetch)-response.size),
		AtLeastOne: response.size == 0, Committed: request.IsolationLevel == readCommitted, Ahead: c.ahead[path],
	}
	log, epoch, err := c.partitionInEpoch(topic, part.Partition, part.CurrentLeaderEpoch)
	switch {
	case errors.Is(err, errGap) && part.FetchOffset == 0:
		err = nil
	case errors.Is(err, errGap):
		err = kerr.OffsetOutOfRange
	case errors.Is(err, kerr.FencedLeaderEpoch) && request.Version >= 16: // This spares the client a Metadata.
		result.CurrentLeader = kmsg.FetchResponseTopicPartitionCurrentLeader{LeaderID: nodeID, LeaderEpoch: epoch}
		response.Brokers = []kmsg.FetchResponseBroker{{NodeID: nodeID, Host: c.host, Port: c.port}}
	case err == nil:
		run, err = c.fetchRun(response, log, want)
	}
	if err != nil {
		return err
	}
	result.LogStartOffset = run.Start
	result.LastStableOffset = run.Stable
	result.HighWatermark = run.End
	for _, txn := range run.Aborted {
		result.AbortedTransactions = append(result.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: txn.Producer, FirstOffset: txn.Offset})
	}
	response.isDue = response.isDue || run.More
	if run.Size > 0 {
		result.RecordBatches = placeholder
		response.runs = append(response.runs, fetchedRun{run, path, want})
		response.size += run.Size
	}
	return nil
}

// fetchRun finds one partition's batches. Each run keeps a segment open until it is sent, so if spareRuns is
// used up, or this response has half of it, the partition's batches are left for the next fetch.
func (c *connection) fetchRun(response *fetchResponse, log *partition.Partition, want segment.Want) (run partition.FetchResult, err error) {
	response.changes = append(response.changes, receiving(log.Changed()))
	isSpare := !want.AtLeastOne && int64(len(response.runs)) <= c.mostConnections/2 && c.spareRuns.TryAcquire(1)
	if !want.AtLeastOne && !isSpare {
		want.Bytes = 0
	}
	run, err = log.Fetch(c.ctx, want)
	if isSpare && run.Size > 0 {
		release := run.Release
		run.Release = func() {
			release()
			c.spareRuns.Release(1)
		}
	} else if isSpare {
		c.spareRuns.Release(1)
	}
	return run, err
}

// sendFetched sends each run from its segment's file, so that its bytes never come into this process.
func (c *connection) sendFetched(header []byte, response *fetchResponse) error {
	defer response.release()
	parts := bytes.Split(response.AppendTo(header), placeholder)
	size := response.size - 4
	// Each part but the last ends in the placeholder's length, which must become that of the run.
	for i, run := range response.runs {
		part := slices.Clip(parts[i])
		if response.IsFlexible() {
			parts[i] = binary.AppendUvarint(part[:len(part)-1:len(part)-1], uint64(run.Size)+1)
		} else {
			binary.BigEndian.PutUint32(part[len(part)-4:], uint32(run.Size))
		}
	}
	for _, part := range parts {
		size += len(part)
	}
	binary.BigEndian.PutUint32(parts[0], uint32(size))
	socket, err := c.conn.SyscallConn()
	if err != nil {
		return err
	}
	if len(response.runs) > 0 { // Without the cork, each part would be a packet that wakes the client.
		cork(socket, 1)
		defer cork(socket, 0)
	}
	for i, run := range response.runs {
		if err := c.write(parts[i]); err != nil {
			return err
		}
		if _, err := vfs.SendFile(socket, run.Fd, run.Position, run.Size, c.renewWriteDeadline); err != nil {
			return err
		}
		reads := c.Shared.ReadsOf(run.path)
		reads.Records.Add(run.Records)
		reads.Bytes.Add(int64(run.Size))
	}
	return c.write(parts[len(parts)-1])
}

// checkAhead checks the CRCs for a client's next fetch while it reads the answer to this one.
func (c *connection) checkAhead(sent *fetchResponse) {
	c.ahead = map[string]*segment.Ahead{}
	for _, run := range sent.runs {
		c.ahead[run.path] = run.CheckAhead(run.want)
	}
}

func cork(socket syscall.RawConn, on int) {
	_ = socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, on) }) // The writes report any fault.
}
