package keys

import (
	"bytes"
	"context"
	"errors"
	"io"
	"syscall"

	"topicfs/engine/keys/keyrun"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

var (
	// ErrNoKey means that a key has no record, or that its last is a tombstone.
	ErrNoKey = fault.New(syscall.ENOENT, "there is no such key")
	// ErrRecordGone means that the cleaner has removed a record that the index points to. If Latest's visit
	// returns it, Latest looks the key up again.
	ErrRecordGone = fault.Of(segment.ErrInconsistent, "the key index has a record that the log has not")
	errOtherKey   = fault.Of(segment.ErrInconsistent, "the key index does not match the log")
)

// showsAborted reports whether the partition's key index may point to records of aborted transactions.
func showsAborted(p *partition.Partition) bool {
	return p.Dir().ReadUncommitted && p.MayHaveTransactions()
}

// winnerOf picks a key's last record from each partition's last, which are in order of partition. The later
// timestamp wins, and then the later partition. hides is true if one of the losers is a value.
func winnerOf(entries []keyrun.Found) (winner keyrun.Found, hides bool) {
	winner = entries[0]
	for _, e := range entries[1:] {
		loser := e
		if e.Timestamp >= winner.Timestamp {
			winner, loser = e, winner
		}
		hides = hides || !loser.IsTombstone()
	}
	return winner, hides
}

func (x *Indexes) findInEach(ctx context.Context, partitions []*partition.Partition, hash keyrun.Hash) (entries []keyrun.Found, _ error) {
	for i, p := range partitions {
		e, found, err := x.of(p).find(ctx, hash, inMemoryIfNeeded)
		if err != nil {
			return nil, err
		} else if found {
			entries = append(entries, keyrun.Found{Entry: e, Source: i})
		}
	}
	return entries, nil
}

// findGoneLoser returns a partition whose entry lost, but points to an aborted record that compaction has
// removed. The key's earlier record there might win, so that index must be made again. It returns nil if there
// is no such partition.
func findGoneLoser(ctx context.Context, partitions []*partition.Partition, entries []keyrun.Found, winner keyrun.Found, key []byte) (*partition.Partition, error) {
	for _, e := range entries {
		p := partitions[e.Source]
		if e == winner || !showsAborted(p) {
			continue
		}
		err := visitEntry(ctx, p, e.Entry, key, asTheStoreShows, func(*record.Record) error { return nil })
		if errors.Is(err, ErrRecordGone) || errors.Is(err, errOtherKey) {
			return p, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// Latest visits a key's last record in any of the partitions, which are in order of number. It fails
// with [ErrNoKey] if there is none, or that record is a tombstone.
func (x *Indexes) Latest(ctx context.Context, partitions []*partition.Partition, key []byte, visit func(*partition.Partition, *record.Record) error) error {
	hash := keyrun.HashOf(key)
	missed := keyrun.Found{Source: -1}
	for rebuilds := 0; ; {
		entries, err := x.findInEach(ctx, partitions, hash)
		if err != nil {
			return err
		} else if len(entries) == 0 {
			return ErrNoKey
		}
		winner, hides := winnerOf(entries)
		outdated, err := findGoneLoser(ctx, partitions, entries, winner, key)
		if err != nil {
			return err
		}
		if outdated != nil && rebuilds <= len(partitions) {
			x.of(outdated).distrust(ErrRecordGone)
			rebuilds++
			continue
		}
		p := partitions[winner.Source]
		hides = hides || showsAborted(p)
		if winner.IsTombstone() && !hides {
			return ErrNoKey
		}
		err = visitEntry(ctx, p, winner.Entry, key, asTheStoreShows, func(r *record.Record) error {
			if r.Value == nil {
				return ErrNoKey
			}
			return visit(p, r)
		})
		isGone := errors.Is(err, ErrRecordGone)
		switch {
		case isGone && winner != missed: // Compaction may have removed it for a later record, which the next try finds.
			missed = winner
		case isGone && !hides:
			return ErrNoKey
		case (isGone || errors.Is(err, errOtherKey)) && rebuilds <= len(partitions):
			x.of(p).distrust(err)
			rebuilds++
		default:
			return err
		}
	}
}

// isolation says whether a read leaves out aborted records even if the store reads uncommitted ones.
type isolation bool

const (
	asTheStoreShows isolation = false
	onlyCommitted   isolation = true
)

// visitEntry visits the record that an entry of the key index stands for.
func visitEntry(ctx context.Context, p *partition.Partition, e keyrun.Entry, key []byte, shown isolation, visit func(*record.Record) error) error {
	err := visitAt(ctx, p, e.Offset(), shown, func(r *record.Record) error {
		if !bytes.Equal(r.Key, key) || (r.Value == nil) != e.IsTombstone() {
			return errOtherKey
		}
		return visit(r)
	})
	if errors.Is(err, io.EOF) || err != nil && e.Offset() < p.Start() {
		return ErrRecordGone
	}
	return err
}

func visitAt(ctx context.Context, p *partition.Partition, offset int64, shown isolation, visit func(*record.Record) error) error {
	r, err := view.NewRecordReader(p, record.Offsets(offset, offset+1))
	if err != nil {
		return err
	}
	defer r.Close()
	if shown == onlyCommitted {
		r.HideAborted()
	}
	record, err := r.Next(ctx)
	if err != nil {
		return err
	}
	return visit(record)
}
