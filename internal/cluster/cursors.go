package cluster

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/fault"
	"topicfs/internal/name"
)

// A cursor is the committed offset of the consumer group with its name.

func (p *partition) committed(offsets kadm.OffsetResponses) (int64, bool, error) {
	offset, ok := offsets.Lookup(p.topic.name, int32(p.number))
	return offset.At, ok && offset.Err == nil && offset.At >= 0, offset.Err
}

// groupOffsets returns the offsets of each group whose name can be a cursor's.
func (c *Cluster) groupOffsets() (offsets kadm.FetchOffsetsResponses, err error) {
	err = c.ask("list the consumer groups", func(ctx context.Context) error {
		listed, err := c.admin.ListGroups(ctx)
		groups := slices.DeleteFunc(listed.Groups(), func(group string) bool { return name.CheckCursor(group) != nil })
		if err != nil || len(groups) == 0 {
			return err
		}
		offsets = c.admin.FetchManyOffsets(ctx, groups...)
		return ctx.Err()
	})
	return offsets, err
}

// Cursors returns no names and no error in an outage, so that a walk of the mount does not fail here.
func (p *partition) Cursors() (cursors []string, err error) {
	groups, err := p.c.groupOffsets()
	for group, response := range groups {
		if _, ok, _ := p.committed(response.Fetched); ok {
			cursors = append(cursors, group)
		}
	}
	if p.c.unreachable() != nil {
		return nil, nil
	}
	slices.Sort(cursors)
	return cursors, err
}

func (p *partition) Cursor(cursor string) (engine.Cursor, error) {
	var offset int64
	var found bool
	if name.CheckCursor(cursor) == nil {
		err := p.c.ask("read the consumer group's offset", func(ctx context.Context) error {
			offsets, err := p.c.admin.FetchOffsets(ctx, cursor)
			if errors.Is(err, kerr.GroupIDNotFound) {
				return nil
			} else if err == nil {
				offset, found, err = p.committed(offsets)
			}
			return err
		})
		if err != nil {
			return engine.Cursor{}, err
		}
	}
	if !found {
		return engine.Cursor{}, fault.Of(engine.ErrNoCursor, "there is no cursor %q", cursor)
	}
	return engine.Cursor{Offset: offset, Saved: p.topic.firstSeen}, nil
}

func (p *partition) SetCursor(cursor string, offset int64) error {
	if err := name.CheckCursor(cursor); err != nil {
		return err
	}
	var start, end int64
	err := p.c.ask("save the cursor", func(ctx context.Context) (err error) {
		if start, end, err = p.bounds(ctx); err != nil || offset < start || offset > end {
			return err
		}
		responses, err := p.c.admin.CommitOffsets(ctx, cursor, p.offsets(offset))
		return errors.Join(err, responses.Error())
	})
	if errors.Is(err, syscall.EBUSY) {
		return fault.New(syscall.EBUSY, "consumer group %s has live members; stop them, or use another name: %w", cursor, err)
	} else if err == nil && (offset < start || offset > end) {
		return fault.New(syscall.ERANGE, "offset %d is outside the partition, which runs from %d to %d", offset, start, end)
	}
	return err
}

func (p *partition) RemoveCursor(cursor string) error {
	return p.c.ask("remove the consumer group's offset", func(ctx context.Context) error {
		responses, err := p.c.admin.DeleteOffsets(ctx, cursor, p.offsets(0).TopicsSet())
		return errors.Join(err, responses.Error())
	})
}
