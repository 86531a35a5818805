package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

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
	opts := Options{FS: v.FS, Report: func(_ string, err error) {
		if !isDamage(err) { // repairSegment reports damage as it removes it
			v.Found(err, false)
		}
	}}
	dir, only, disk := path, "", cmp.Or[vfs.FS](v.FS, vfs.OS{})
	if ours, _ := datadir.IsOurs(disk, dir); !ours {
		dir, only = filepath.Dir(path), path
	}
	if ours, err := datadir.IsOurs(disk, dir); !ours {
		return errors.Join(err, fault.Of(datadir.ErrNotAdopted, "%s is neither a topicfs data directory nor a partition of one", path))
	}
	_, notReplica := disk.Stat(filepath.Join(dir, datadir.OriginFile))
	opts.Replica = notReplica == nil
	s, err := Open(dir, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			if only == "" || t.find(number).dir == only {
				err = errors.Join(err, v.repairPartition(ctx, t, number))
			}
		}
	}
	if only == "" {
		err = errors.Join(err, v.repairStoreFiles(s))
	}
	return err
}

func (v *Verifier) setAside(s *Store, path string) error {
	v.Found(fmt.Errorf("moved the garbled %s to %s", path, filepath.Base(path)+datadir.DamagedSuffix), false)
	return s.disk.Rename(path, path+datadir.DamagedSuffix)
}

func (v *Verifier) repairStoreFiles(s *Store) (err error) {
	for _, t := range s.Topics() {
		if datadir.IsLost(datadir.ReadEnvelope(s.disk, s.path(t.name+datadir.TopicSuffix), new(any))) {
			err = errors.Join(err, t.Configure(nil))
		}
	}
	for _, name := range datadir.Checkpoints {
		if _, flaw := datadir.ReadCheckpoint(s.disk, s.path(name)); flaw != nil {
			err = errors.Join(err, v.setAside(s, s.path(name)))
		}
	}
	return errors.Join(err, s.change(s.saveStarts))
}

func (v *Verifier) repairPartition(ctx context.Context, t *Topic, number int) error {
	p, err := t.Partition(ctx, number)
	if err != nil {
		return err
	}
	// Find all the damage first. A repair makes the partition sparse, and after that a
	// wrong offset could pass for a gap.
	var damaged []*segment
	for _, seg := range p.segments.all() {
		found := false
		err := seg.eachBatchOrDamage(ctx, func(record.Batch, record.Tally) error { return nil }, func(*DamageError) error { found = true; return nil })
		if err != nil {
			return err
		}
		if found {
			damaged = append(damaged, seg)
		}
		if _, ok := datadir.ReadProducerState(p.fs, seg.path(datadir.ProducerStateSuffix)); !ok {
			if err := seg.removeFiles(datadir.ProducerStateSuffix); err != nil {
				return err
			}
		}
	}
	for _, seg := range damaged {
		if seg == p.segments.active() {
			if err := p.Roll(); err != nil {
				return err
			}
		}
		if err := v.repairSegment(ctx, p, seg); err != nil {
			return fmt.Errorf("cannot repair %s: %w", seg.logPath(), err)
		}
	}
	return nil
}

// eachBatchOrDamage passes each sound batch to keep, and all else to drop.
func (s *segment) eachBatchOrDamage(ctx context.Context, keep func(record.Batch, record.Tally) error, drop func(*DamageError) error) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	var w walker
	defer w.release()
	for w.start(s, place{0, s.base}); ctx.Err() == nil; {
		b, tally, err := w.tallyNext()
		if d, ok := errors.AsType[*DamageError](err); ok {
			err = drop(d)
		} else if err == nil {
			err = keep(b, tally)
		}
		if isEnd(err) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (v *Verifier) repairSegment(ctx context.Context, p *Partition, seg *segment) error {
	var losses []error
	_, err := p.rewrite(ctx, []*segment{seg}, func(out *rewriting) (_ bool, err error) {
		losses, err = p.copySoundBatches(ctx, seg, out)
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

// copySoundBatches keeps the damaged bytes in files of their own, and says what was lost with them.
func (p *Partition) copySoundBatches(ctx context.Context, seg *segment, out *rewriting) (losses []error, err error) {
	err = seg.eachBatchOrDamage(ctx, func(b record.Batch, tally record.Tally) error {
		out.unmeasured = out.unmeasured || b.Transactional() // readers do not see it if it was aborted
		return out.add(b, tally)
	}, func(d *DamageError) error {
		f, err := seg.acquire()
		if err != nil {
			return err
		}
		defer seg.file.Release()
		// A later repair may meet damage at the same position, so the name has the offset too.
		kept := seg.path(fmt.Sprintf(".%d.%d%s", d.from.Offset, d.from.Position, datadir.DamagedSuffix))
		losses = append(losses, fmt.Errorf("removed damage from %s: %s lost; its bytes are kept in %s", seg.logPath(), d.offsetsInWords(), kept))
		return datadir.CopyToFile(p.fs, kept, io.NewSectionReader(f, d.from.Position, d.to.Position-d.from.Position))
	})
	if err == nil {
		err = p.fs.SyncDir(p.dir) // the kept bytes must be on the disk before the swap removes them
	}
	if err == nil { // it may name a lost record, in place of its key's one before
		_, err = p.keys.removeFiles()
	}
	return losses, err
}
