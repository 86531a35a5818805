package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"topicfs/engine"
	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Repair takes the damage out of a data directory, or of one partition in it.
// It keeps a copy of what it removes, and tells Found of each thing it does,
// with the offsets lost. It opens the store, so that must not be in use.
func (v *Verifier) Repair(ctx context.Context, path string) (err error) {
	if path, err = filepath.Abs(path); err != nil {
		return err
	}
	opts := engine.Options{FS: v.FS, Report: func(_ string, err error) {
		if !segment.IsDamage(err) { // repairSegment reports damage as it removes it.
			v.Found(err, false)
		}
	}}
	disk := cmp.Or[vfs.FS](v.FS, vfs.OS{})
	dir, only := path, ""
	if ours, _ := datadir.IsOurs(disk, dir); !ours {
		dir, only = filepath.Dir(path), path
	}
	if ours, err := datadir.IsOurs(disk, dir); !ours {
		return errors.Join(err, fault.Of(datadir.ErrNotAdopted, "%s is neither a topicfs data directory nor a partition of one", path))
	}
	_, notReplica := disk.Stat(filepath.Join(dir, datadir.OriginFile))
	opts.Replica = notReplica == nil
	s, err := engine.Open(dir, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			if only == "" || filepath.Join(dir, datadir.PartitionDirName(t.Name(), number)) == only {
				err = errors.Join(err, v.repairPartition(ctx, t, number))
			}
		}
	}
	if only == "" {
		err = errors.Join(err, v.repairStoreFiles(s, disk))
	}
	return err
}

func (v *Verifier) repairStoreFiles(s *engine.Store, disk vfs.FS) (err error) {
	for _, t := range s.Topics() {
		_, _, readErr := datadir.ReadTopicFile(disk, filepath.Join(s.Dir(), t.Name()+datadir.TopicSuffix))
		if datadir.IsLost(readErr) {
			err = errors.Join(err, t.Configure(nil))
		}
	}
	for _, name := range datadir.Checkpoints {
		path := filepath.Join(s.Dir(), name)
		if _, flaw := datadir.ReadCheckpoint(disk, path); flaw != nil {
			v.Found(fmt.Errorf("moved the garbled %s to %s", path, name+datadir.DamagedSuffix), false)
			err = errors.Join(err, disk.Rename(path, path+datadir.DamagedSuffix))
		}
	}
	return errors.Join(err, s.SaveStarts())
}

func (v *Verifier) repairPartition(ctx context.Context, t *engine.Topic, number int) error {
	p, err := t.Partition(ctx, number)
	if err != nil {
		return err
	}
	// Find all the damage first. A repair leaves gaps in the offsets, and after that a
	// wrong offset could pass for a gap.
	var damaged []*segment.Segment
	for _, seg := range p.Set().All() {
		found := false
		skipBatch := func(record.Batch, record.Tally) error { return nil }
		err := seg.EachBatchOrDamage(ctx, skipBatch, func(*segment.DamageError) error {
			found = true
			return nil
		})
		if err != nil {
			return err
		}
		if found {
			damaged = append(damaged, seg)
		}
		if _, ok := seg.ProducerState(); !ok {
			if err := seg.RemoveProducerState(); err != nil {
				return err
			}
		}
	}
	for _, seg := range damaged {
		if seg == p.Set().Active() {
			if err := p.Roll(); err != nil {
				return err
			}
		}
		if err := v.repairSegment(ctx, p, seg); err != nil {
			return fmt.Errorf("cannot repair %s: %w", seg.LogPath(), err)
		}
	}
	return nil
}

func (v *Verifier) repairSegment(ctx context.Context, p *partition.Partition, seg *segment.Segment) error {
	var losses []error
	_, err := p.Rewrite(ctx, []*segment.Segment{seg}, func(out *segment.Rewriting) (_ bool, err error) {
		losses, err = copySoundBatches(ctx, p, seg, out)
		return true, err
	})
	if err != nil {
		return err
	}
	for _, loss := range losses {
		v.Found(loss, false)
	}
	return nil
}

// copySoundBatches copies all of a segment but its damage, which it keeps in files of their own. It returns a
// report of the offsets lost at each damaged place.
func copySoundBatches(ctx context.Context, p *partition.Partition, seg *segment.Segment, out *segment.Rewriting) (losses []error, err error) {
	err = seg.EachBatchOrDamage(ctx, out.AddUnseen, func(d *segment.DamageError) error {
		kept, err := seg.KeepDamage(d)
		losses = append(losses, fmt.Errorf("removed damage from %s: %s lost; its bytes are kept in %s", seg.LogPath(), d.OffsetsInWords(), kept))
		return err
	})
	if err == nil {
		err = p.Dir().FS.SyncDir(p.Dir().Path) // The kept bytes must be on the disk before the swap removes them.
	}
	if err == nil { // The key index may point to a lost record, so it must be made again.
		_, err = keys.RemoveFiles(p.Dir())
	}
	return losses, err
}
