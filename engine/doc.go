// Package engine is Kafka's log storage, with no FUSE and no network.
//
// A [Store] is a data directory in Kafka's layout. It holds topics, and a [Topic] holds settings and
// numbered partitions. This package owns what is about the whole directory: its lock, the files of
// settings and owners, Kafka's checkpoint of start offsets, and snapshots. [Open] a store, get a partition
// from a topic, and go on with the packages below. Each imports only those above it here.
//
//	segment     one .log file and its indexes
//	segmentset  a partition's list of segments, and keeping deleted ones for open readers
//	partition   appending, syncing, recovery, producers, cursors, deleting and compacting
//	view        reading a partition as records, as a stream, or as a file
//	merge       a topic's partitions as one file, in order of time
//	keys        the latest record of each key
//	quota       keeping the directory within a size
//	txn         transactions across partitions
//	engine      this package, which joins them
//	verify      finding and repairing damage
//
// The engine deletes records by itself only for a quota. Package cleaner applies retention and compaction.
//
// # Invariants
//
//   - A change to topics, partitions, settings or owners is on the disk when its call returns.
//   - A directory counts as a store once it has its version file, so Open and Snapshot write that last.
//   - A partition that cannot be loaded stops no other, and is tried again at each use.
//   - Lost settings are replaced by ones that delete nothing.
//
// # Locks
//
// Stores and topics are safe for concurrent use. Store.changing is held for each change, while that waits
// for the disk. It comes after the quota's lock, and before a partition's. Store.mu guards the maps that
// look-ups read, and no other lock is taken under it. droppedFiles.mu guards the files of dropped lines.
//
// # Errors
//
// Errors match sentinels, such as [ErrNoTopic], under errors.Is. Each sentinel also matches a syscall.Errno.
package engine
