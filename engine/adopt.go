package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// adopt makes a Kafka broker's directory a store. It saves each topic's settings, aborts open transactions,
// and turns the groups' offsets into cursors.
func (s *Store) adopt() error {
	// With no mark of a clean shutdown and no recovery points, a broker that gets the directory back checks
	// every segment.
	if err := datadir.RemoveIfPresent(s.disk, s.path(datadir.CleanShutdownFile)); err != nil {
		return err
	}
	for _, t := range s.Topics() {
		if err := t.Configure(nil); err != nil {
			return err
		}
		for _, number := range t.Partitions() {
			p, err := t.Partition(context.Background(), number)
			if err != nil {
				return err
			}
			if err := p.AbortTransactions(); err != nil {
				return err
			}
		}
	}
	if err := s.adoptOffsets(); err != nil {
		return err
	}
	// The recovery points go last, because their file is what shows that a broker used the directory after topicfs.
	return datadir.RemoveIfPresent(s.disk, s.path(datadir.RecoveryCheckpoint))
}

// offsetsTopic is where a broker logs what consumer groups commit.
const offsetsTopic = "__consumer_offsets"

// committedOffsets has the groups' offsets by the name of a partition's directory, and then by group.
type committedOffsets map[string]map[string]partition.Cursor

// adoptOffsets lets each group go on where it was. Without its offsets, it would skip its backlog or read all again.
func (s *Store) adoptOffsets() error {
	commits, err := s.Topic(offsetsTopic)
	if err != nil {
		return nil // No group has ever used the broker.
	}
	offsets := committedOffsets{}
	for _, number := range commits.Partitions() {
		err := offsets.read(commits.find(number))
		if segment.IsDamage(err) {
			s.shared.ReportAt(offsetsTopic, fmt.Errorf("some groups' cursors are missing or behind: %w", err))
		} else if err != nil {
			return err
		}
	}
	for _, t := range s.Topics() {
		for _, p := range t.allPartitions() {
			if err := p.AdoptOffsets(offsets[datadir.PartitionDirName(t.name, p.Number())]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (offsets committedOffsets) read(commits *partition.Partition) error {
	reader, err := view.NewRecordReader(commits, record.Offsets(commits.Start(), record.NoEnd))
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		r, err := reader.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		offsets.apply(r)
	}
}

// apply takes in a commit, or the tombstone that removes one. The topic's other records are about members.
func (offsets committedOffsets) apply(r *record.Record) {
	const lastCommitKey, firstWithEpoch = 1, 3
	var key kmsg.OffsetCommitKey
	if key.ReadFrom(r.Key) != nil || key.Version > lastCommitKey {
		return
	}
	dir := datadir.PartitionDirName(key.Topic, int(key.Partition))
	var value kmsg.OffsetCommitValue
	if value.ReadFrom(r.Value) != nil {
		delete(offsets[dir], key.Group)
		return
	}
	if offsets[dir] == nil {
		offsets[dir] = map[string]partition.Cursor{}
	}
	cursor := partition.Cursor{Offset: value.Offset, Saved: time.UnixMilli(value.CommitTimestamp).UTC(), Note: value.Metadata}
	if value.Version >= firstWithEpoch && value.LeaderEpoch >= 0 {
		cursor.Epoch = value.LeaderEpoch
		cursor.HasEpoch = true
	}
	offsets[dir][key.Group] = cursor
}
