package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/record"
)

const damagedSuffix = ".damaged"

// Repair takes the damage out of a data directory, or of one partition in it.
// It keeps a copy of what it removes, and tells Found of each thing it does,
// with the offsets lost. It needs the store's lock.
func (v *Verifier) Repair(ctx context.Context, path string) (err error) {
	if path, err = filepath.Abs(path); err != nil {
		return err
	}
	opts := Options{FS: v.FS, Report: func(_ string, err error) {
		if !isDamage(err) { // that is told when it is removed
			v.Found(err, false)
		}
	}}
	dir, only := path, ""
	if ours, _ := newStore(dir, opts).checkVersion(); !ours {
		dir, only = filepath.Dir(path), path
	}
	if ours, err := newStore(dir, opts).checkVersion(); !ours {
		return errors.Join(err, fault.New(syscall.EINVAL, "%s is neither a topicfs data directory nor a partition of one; a broker's must first be mounted with --adopt", path))
	}
	_, notReplica := newStore(dir, opts).fs.Stat(filepath.Join(dir, originFile))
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
	v.Found(fmt.Errorf("moved the garbled %s to %s", path, filepath.Base(path)+damagedSuffix), false)
	return s.fs.Rename(path, path+damagedSuffix)
}

func (v *Verifier) repairStoreFiles(s *Store) (err error) {
	for _, t := range s.Topics() {
		if isLost(readEnvelope(s.fs, s.path(t.name+topicSuffix), new(any))) {
			err = errors.Join(err, t.Configure(nil))
		}
	}
	for _, name := range []string{startCheckpoint, recoveryCheckpoint, cleanerCheckpoint} {
		if _, flaw := parseCheckpoint(s.fs, s.path(name)); flaw != nil {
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
	// All are examined first, as the first repair makes gaps legal.
	var damaged []*segment
	for _, seg := range p.segments() {
		found := false
		err := seg.sift(ctx, func(record.Batch, record.Tally) error { return nil }, func(*damage) error { found = true; return nil })
		if err != nil {
			return err
		}
		if found {
			damaged = append(damaged, seg)
		}
		if _, ok := readProducerSnapshot(p.fs, seg.path(snapshotSuffix)); !ok {
			if err := seg.removeFiles(snapshotSuffix); err != nil {
				return err
			}
		}
	}
	for _, seg := range damaged {
		if seg == p.active() {
			if err := p.Roll(); err != nil {
				return err
			}
		}
		if err := v.repairSegment(ctx, seg); err != nil {
			return fmt.Errorf("cannot repair %s: %w", seg.logPath(), err)
		}
	}
	return nil
}

// sift passes each sound batch to keep, and all else to drop.
func (s *segment) sift(ctx context.Context, keep func(record.Batch, record.Tally) error, drop func(*damage) error) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	var w walker
	defer w.release()
	for w.start(s, place{0, s.base}); ctx.Err() == nil; {
		var tally record.Tally
		w.batchAt = w.at
		b, err := w.scan()
		if err == nil {
			for w.open(b); w.decoder.Next(&w.record); {
				tally.Add(&w.record)
			}
			err = w.undecodable()
		}
		if d, ok := errors.AsType[*damage](err); ok {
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

func (v *Verifier) repairSegment(ctx context.Context, seg *segment) error {
	p := seg.p
	out, err := p.newRewriting(seg.base)
	if err != nil {
		return err
	}
	defer out.abandon()
	var losses []error
	err = seg.sift(ctx, func(b record.Batch, tally record.Tally) error {
		out.unmeasured = out.unmeasured || b.Transactional() // it may be aborted
		return out.add(b, tally)
	}, func(d *damage) error {
		f, err := seg.acquire()
		if err != nil {
			return err
		}
		defer seg.file.Release()
		// The offset makes the name unique, as no other damage can lose it again.
		kept := seg.path(fmt.Sprintf(".%d.%d%s", d.from.Offset, d.from.Position, damagedSuffix))
		losses = append(losses, fmt.Errorf("removed damage from %s: %s lost; its bytes are kept in %s", seg.logPath(), d.offsets(), kept))
		return copyToFile(p.fs, kept, io.NewSectionReader(f, d.from.Position, d.to.Position-d.from.Position))
	})
	if err == nil {
		err = p.fs.SyncDir(p.dir) // the copies must outlast what they copy
	}
	if err == nil {
		err = out.commit(ctx, []*segment{seg})
	}
	if err != nil {
		return err
	}
	for _, loss := range losses {
		v.Found(loss, false)
	}
	return nil
}
