package group

import (
	"cmp"
	"fmt"
	"slices"
)

const defaultAssignor = "uniform"

// An assignor gives each partition to one of its topic's readers. It returns the targets in the members' order.
var assignors = map[string]func(members []*member, topics []subscribed) [][]Partition{
	"uniform": assignUniformly,
	"range":   assignRanges,
}

// assignRanges cuts each topic into a run of partitions for each reader. So topics with the same readers and
// as many partitions are cut alike, which a join by key needs. A static member keeps its run when it restarts.
func assignRanges(members []*member, topics []subscribed) [][]Partition {
	targets := make([][]Partition, len(members))
	nameOf := func(i int) string { return cmp.Or(members[i].Instance, members[i].ID) }
	for _, t := range topics {
		readers := slices.SortedStableFunc(slices.Values(t.readers), func(a, b int) int { return cmp.Compare(nameOf(a), nameOf(b)) })
		next := int32(0)
		for place, reader := range readers {
			share := int(t.Partitions) / len(readers)
			if place < int(t.Partitions)%len(readers) {
				share++
			}
			for range share {
				targets[reader] = append(targets[reader], Partition{t.ID, next})
				next++
			}
		}
	}
	return targets
}

// assignUniformly leaves each partition with the member that had it, gives the rest to those with the fewest,
// and then moves partitions until none could go to a member that has at least two fewer.
func assignUniformly(members []*member, topics []subscribed) [][]Partition {
	loads := make([]int, len(members))
	pools := makePools(members, topics, loads)
	for _, p := range pools {
		for _, partition := range p.unplaced {
			p.give(p.lightest(), partition)
		}
	}
	for hasMoved := true; hasMoved; {
		hasMoved = false
		for _, p := range pools {
			for p.moveOne() {
				hasMoved = true
			}
		}
	}
	targets := make([][]Partition, len(members))
	for _, p := range pools {
		for place, reader := range p.readers {
			targets[reader] = append(targets[reader], p.shares[place]...)
		}
	}
	return targets
}

// pool is the partitions of all topics that have the same readers. Most groups have just one.
type pool struct {
	readers  []int
	shares   [][]Partition // by place in readers
	unplaced []Partition
	loads    []int // by member, its partitions in all pools
}

// makePools returns pools in which each member has what its last target had, as far as it still reads that.
func makePools(members []*member, topics []subscribed, loads []int) (pools []*pool) {
	formerOwners := map[Partition]int{}
	for i, m := range members {
		for _, partition := range m.Target {
			formerOwners[partition] = i
		}
	}
	byReaders := map[string]*pool{}
	for _, t := range topics {
		key := fmt.Sprint(t.readers)
		p := byReaders[key]
		if p == nil {
			p = &pool{readers: t.readers, shares: make([][]Partition, len(t.readers)), loads: loads}
			byReaders[key] = p
			pools = append(pools, p)
		}
		for number := range t.Partitions {
			partition := Partition{t.ID, number}
			owner, wasOwned := formerOwners[partition]
			if place, stillReads := slices.BinarySearch(p.readers, owner); wasOwned && stillReads {
				p.give(place, partition)
			} else {
				p.unplaced = append(p.unplaced, partition)
			}
		}
	}
	// Partitions with few readers are placed first, since the others can make up for them.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.readers), len(b.readers)) })
	return pools
}

func (p *pool) load(place int) int { return p.loads[p.readers[place]] }

func (p *pool) give(place int, partition Partition) {
	p.shares[place] = append(p.shares[place], partition)
	p.loads[p.readers[place]]++
}

func (p *pool) lightest() (found int) {
	for place := range p.readers {
		if p.load(place) < p.load(found) {
			found = place
		}
	}
	return found
}

// moveOne moves a partition from the busiest reader that has one to the least busy, if that evens them out.
func (p *pool) moveOne() bool {
	to := p.lightest()
	from := to
	for place, share := range p.shares {
		if len(share) > 0 && p.load(place) > p.load(from) {
			from = place
		}
	}
	if p.load(from) < p.load(to)+2 {
		return false
	}
	last := len(p.shares[from]) - 1
	p.give(to, p.shares[from][last])
	p.shares[from] = p.shares[from][:last]
	p.loads[p.readers[from]]--
	return true
}
