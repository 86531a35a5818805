package cluster

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// A cursor is the committed offset of the consumer group of the same name. name.CursorOf turns a
// group's id into a file name.

const (
	// noOffset is what Kafka gives for a group that has saved none.
	noOffset = -1
	// settlingPatience is how long a read of a cursor waits for a transaction that is about to move it.
	settlingPatience = 2 * time.Second
)

// groupOf returns the id of a cursor's group. It fails for a name that ends in a hash, since the id cannot
// be recovered from that.
func groupOf(cursor string) (string, error) {
	if err := name.CheckCursor(cursor); err != nil {
		return "", err
	}
	if group, ok := name.GroupOf(cursor); ok {
		return group, nil
	}
	return "", fault.New(syscall.EINVAL, "the name does not spell out a group's id")
}

func (p *remotePartition) committed(offsets kadm.OffsetResponses) (int64, bool) {
	offset, ok := offsets.Lookup(p.topic.name, int32(p.number))
	return offset.At, ok && offset.Err == nil && offset.At >= 0
}

// groupOffsets returns the offsets of each group whose name can be a cursor's, and which the account may see.
func (c *Cluster) groupOffsets(ctx context.Context) (kadm.FetchOffsetsResponses, error) {
	listed, err := c.admin.ListGroups(ctx)
	groups := slices.DeleteFunc(listed.Groups(), func(group string) bool {
		_, err := groupOf(name.CursorOf(group))
		return err != nil
	})
	if err != nil || len(groups) == 0 {
		return nil, err
	}
	offsets := c.admin.FetchManyOffsets(ctx, groups...)
	for _, response := range offsets {
		if response.Err != nil && isRetriable(response.Err) {
			return offsets, response.Err
		}
	}
	return offsets, nil
}

// Cursors returns no names and no error in an outage, so that a walk of the mount does not fail here.
func (p *remotePartition) Cursors() (cursors []string, err error) {
	var groups kadm.FetchOffsetsResponses
	err = p.topic.ask(p.c.ctx, "list the consumer groups", func(ctx context.Context) (err error) {
		groups, err = p.c.groupOffsets(ctx)
		return err
	})
	for group, response := range groups {
		if _, ok := p.committed(response.Fetched); ok {
			cursors = append(cursors, name.CursorOf(group))
		}
	}
	if p.c.unreachable() != nil {
		return nil, nil
	}
	slices.Sort(cursors)
	return cursors, err
}

func (p *remotePartition) Cursor(cursor string) (partition.Cursor, error) {
	offset := int64(noOffset)
	if group, err := groupOf(cursor); err == nil {
		err := p.topic.ask(p.c.ctx, "read the consumer group's offset", func(ctx context.Context) (err error) {
			offset, err = p.settledOffset(ctx, group)
			return err
		})
		if err != nil {
			return partition.Cursor{}, err
		}
	}
	if offset < 0 {
		return partition.Cursor{}, fault.Of(partition.ErrNoCursor, "there is no cursor %q", cursor)
	}
	return partition.Cursor{Offset: offset, Saved: p.topic.firstSeen}, nil
}

// settledOffset waits for a transaction that is about to move the group's offset, so that its work is not done
// again. It does not wait long, nor twice for the same one. That one's holder has probably died, and it is ended
// only by the next transaction, which starts from the offset that is read here.
func (p *remotePartition) settledOffset(ctx context.Context, group string) (int64, error) {
	offset, err := p.fetchOffset(ctx, group, true)
	if !isEnding(err) {
		return offset, err
	}
	before, err := p.fetchOffset(ctx, group, false)
	p.c.mu.Lock()
	stuckAt, wasStuck := p.stuckCursors[group]
	p.c.mu.Unlock()
	if err != nil || wasStuck && stuckAt == before {
		return before, err
	}
	waiting, cancel := context.WithTimeout(ctx, min(settlingPatience, p.c.patience()/2))
	defer cancel()
	err = whileEnding(waiting, func() (err error) {
		offset, err = p.fetchOffset(ctx, group, true)
		return err
	})
	if !isEnding(err) {
		return offset, err
	}
	p.c.mu.Lock()
	p.stuckCursors[group] = before
	p.c.mu.Unlock()
	return p.fetchOffset(ctx, group, false)
}

// fetchOffset returns the group's offset, or noOffset. With stable set, it fails while a transaction may yet move that.
func (p *remotePartition) fetchOffset(ctx context.Context, group string, stable bool) (int64, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	request.RequireStable = stable
	request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: p.topic.name, Partitions: []int32{int32(p.number)}}}
	response, err := request.RequestWith(ctx, p.c.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return noOffset, nil
	case err != nil:
		return noOffset, err
	case len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1:
		return noOffset, errNoAnswer
	}
	answer := response.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

func (p *remotePartition) SetCursor(cursor string, offset int64) error {
	group, err := groupOf(cursor)
	if err != nil {
		return err
	}
	err = p.saveOffset(offset, func(ctx context.Context) error { return p.commit(ctx, p.commitRequest(group, offset)) })
	if errors.Is(err, syscall.EBUSY) {
		return fault.New(syscall.EBUSY, "consumer group %s has live members; stop them, or use another name: %w", cursor, err)
	}
	return err
}

func (p *remotePartition) CheckCursor(offset int64) error {
	return p.saveOffset(offset, func(context.Context) error { return nil })
}

// saveOffset calls commit if the offset lies between the partition's start and end. Kafka itself would take
// any.
func (p *remotePartition) saveOffset(offset int64, commit func(context.Context) error) error {
	var start, end int64
	err := p.topic.ask(p.c.ctx, "save the cursor", func(ctx context.Context) (err error) {
		start, end, err = p.bounds(ctx)
		if err != nil || offset < start || offset > end {
			return err
		}
		return commit(ctx)
	})
	if err == nil && (offset < start || offset > end) {
		return fault.New(syscall.ERANGE, "offset %d is outside the partition, which runs from %d to %d", offset, start, end)
	}
	return err
}

func (p *remotePartition) commitRequest(group string, offset int64) *kmsg.OffsetCommitRequest {
	part := kmsg.NewOffsetCommitRequestTopicPartition()
	part.Partition, part.Offset = int32(p.number), offset
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: p.topic.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{part}}}
	return request
}

func (p *remotePartition) commit(ctx context.Context, request *kmsg.OffsetCommitRequest) error {
	response, err := request.RequestWith(ctx, p.c.client)
	if err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return errNoAnswer
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

func (p *remotePartition) RemoveCursor(cursor string) error {
	group, err := groupOf(cursor)
	if err != nil {
		return err
	}
	return p.topic.ask(p.c.ctx, "remove the consumer group's offset", func(ctx context.Context) error {
		responses, err := p.c.admin.DeleteOffsets(ctx, group, p.offsets(0).TopicsSet())
		return errors.Join(err, responses.Error())
	})
}
