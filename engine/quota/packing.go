package quota

import (
	"context"
	"maps"
	"time"

	"topicfs/engine/partition"
)

// packer has the cleaner pack segments to make room, one at a time. Quota.makingRoom guards it.
type packer struct {
	// last is the latest packing that was started, and of is its partition. packingsBefore is how many
	// segments of that partition had been packed by then, and copySize is about how much it writes.
	last           cleaning
	of             *partition.Partition
	packingsBefore int64
	copySize       int64
	// failedAt says when a partition could not be packed. It is then passed over for a while.
	failedAt map[*partition.Partition]time.Time
}

// packForRoom packs segments until a write may go ahead, and reports false if none is left to pack before
// that. The caller holds makingRoom.
func (q *Quota) packForRoom() (mayGoAhead bool) {
	for q.needsRoom() {
		if !q.packer.last.isUnderWay() && !q.startPacking() {
			return false
		}
		if q.mayWriteMeanwhile() && q.packer.copySize < q.headroom()/3 { // A larger copy needs all the headroom itself.
			return true
		}
		<-q.packer.last.done
		q.freeHeldSegments()
	}
	return true
}

// startPacking starts on a partition that has a segment to pack, and reports whether there is one.
func (q *Quota) startPacking() bool {
	if !q.canClean.Load() {
		return false
	}
	k := &q.packer
	if k.of != nil && k.of.Set().Packings() == k.packingsBefore {
		k.failedAt[k.of] = k.last.began
	}
	k.of = nil
	maps.DeleteFunc(k.failedAt, func(p *partition.Partition, at time.Time) bool { return hasRested(p, at) })
	for _, partitions := range q.store.Topics() {
		for _, p := range partitions {
			if _, hasFailed := k.failedAt[p]; hasFailed {
				continue
			}
			if next, found := nextToPack(p); found {
				k.of, k.packingsBefore, k.copySize = p, p.Set().Packings(), next.PackedSize
				k.last = startCleaning(p, p.PackForRoom)
				return true
			}
		}
	}
	return false
}

func nextToPack(p *partition.Partition) (_ partition.Packable, found bool) {
	next, found, _ := p.NextToPack(context.Background(), 0, partition.ForRoom) // The cleaner's checks report any error.
	return next, found
}
