package handover

// Kind says whose a value is, and what it describes.
type Kind uint8

// The kinds, by owner. Their numbers are part of the layout.
const (
	// fs/device
	Init    Kind = 1  // the kernel's INIT request
	Request Kind = 2  // by its id, a request that is under way
	Orphan  Kind = 60 // by a request's id, how many workers have crashed before answering it

	// fs
	Lookups Kind = 3 // by node id, how often the kernel has been given it

	// fs/tree
	Tree     Kind = 4  // how far the daemon has got with stopping
	Journal  Kind = 5  // the lines of .errors
	Counts   Kind = 6  // by partition or topic, and by errno, its refusals; with the id 0, its dropped lines
	Entry    Kind = 7  // by id, a name and its node
	File     Kind = 8  // by id, an open file
	Pending  Kind = 9  // by file id, its unfinished line
	Progress Kind = 10 // by file id, what its current write has stored
	Told     Kind = 16 // by the id of a segments directory, the last segment that its watchers know of
	Lock     Kind = 20 // by file id, whether its flock is exclusive

	RangeLocks Kind = 41 // by owner and file id, the ranges that it has locked with fcntl
	FileState  Kind = 50 // by file id, what changes about an open file

	// internal/kafka/broker
	Group   Kind = 21 // by its cursors' name, a consumer group that has members
	Offsets Kind = 22 // by partition, the offsets that a read-only store cannot save

	// engine
	Eras      Kind = 11 // by partition, its era and the latest moves of its start
	Rewritten Kind = 12 // by partition and base, the era in which compaction made a segment
	Retired   Kind = 13 // by partition and alias, a segment that is kept for readers
	Failure   Kind = 14 // by partition, why it refuses writes
	InForce   Kind = 15 // by topic, its settings while others are staged
	Composite Kind = 17 // by name, a merge or a table that is open
	Part      Kind = 18 // by that name and an index, a merge's partition
	Stretches Kind = 19 // by that name, the order of a merge's records
	Serial    Kind = 40 // by partition, its serial number; with no name, the latest
)

// Key names a value. A kind uses Name, ID, both or neither.
type Key struct {
	Kind Kind
	Name string
	ID   uint64
}
