package handover

// Kind says whose a value is, and what it describes.
type Kind uint8

// The kinds, by owner. Their numbers are part of the layout.
const (
	// fs/device
	Init    Kind = 1 // the kernel's INIT request
	Request Kind = 2 // by its id, a request that is under way
	Orphan  Kind = 3 // by a request's id, how many workers have crashed before answering it

	// fs
	Lookups Kind = 10 // by node id, how often the kernel has been given it

	// fs/tree and fs/node
	Tree       Kind = 20 // how far the daemon has got with stopping
	Entry      Kind = 21 // by id, a name and its node
	File       Kind = 22 // by id, an open file
	FileState  Kind = 23 // by file id, what changes about an open file
	Pending    Kind = 24 // by file id, its unfinished line
	Progress   Kind = 25 // by file id, what its current write has stored
	Lock       Kind = 26 // by file id, whether its flock is exclusive
	RangeLocks Kind = 27 // by owner and file id, the ranges that it has locked with fcntl
	LastWrite  Kind = 28 // by file id, its last write and that write's result
	Stored     Kind = 29 // by file id, how many lines or batches it has stored

	// fs/node
	Follower Kind = 30 // by partition and process, how far it has read in current

	// fs/watch
	Told Kind = 40 // by the id of a segments directory, the last segment that its watchers know of

	// internal/monitor
	Journal Kind = 50 // the lines of .errors
	Counts  Kind = 51 // by partition or topic, its refusals and dropped lines

	// internal/kafka/broker
	Group   Kind = 60 // by its cursors' name, a consumer group
	Offsets Kind = 61 // by partition, the offsets that a read-only store cannot save

	GroupMember Kind = 62 // by its group's key and a serial number, a member

	// engine
	Eras      Kind = 80 // by partition, its era and the latest moves of its start
	Rewritten Kind = 81 // by partition and base, the era in which compaction made a segment
	Retired   Kind = 82 // by partition and alias, a segment that is kept for readers
	Failure   Kind = 83 // by partition, why it refuses writes
	InForce   Kind = 84 // by topic, its settings while others are staged
	Composite Kind = 85 // by name, a merge or a table that is open
	Part      Kind = 86 // by that name and an index, a merge's partition
	Stretches Kind = 87 // by that name, the order of a merge's records
	Serial    Kind = 88 // by partition, its serial number; with no name, the latest

	WholeLog     Kind = 90 // that the log of transactions has all that its coordinator has done
	EpochsRaised Kind = 89 // that every partition's leader epoch has been checked since the mount
)

// Key names a value. A kind uses Name, ID, both or neither.
type Key struct {
	Kind Kind
	Name string
	ID   uint64
}
