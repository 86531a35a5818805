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
	// segments of that partition had been packed by then.
	last           cleaning
	of             *partition.Partition
	packingsBefore int64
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
		if q.mayWriteMeanwhile() {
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
			if _, hasFailed := k.failedAt[p]; !hasFailed && canBePacked(p) {
				k.of, k.packingsBefore = p, p.Set().Packings()
				k.last = startCleaning(p, p.PackForRoom)
				return true
			}
		}
	}
	return false
}

func canBePacked(p *partition.Partition) bool {
	_, found, _ := p.NextToPack(context.Background(), 0, partition.ForRoom) // The cleaner's checks report any error.
	return found
}
