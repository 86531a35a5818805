// Package keys finds the last record of each key in a topic.
//
// Each partition has an index from a key's hash to its last record. The index is made at its first use,
// and each use first takes in the records since the last, so appends pay nothing for it. It is a few
// sorted files, called runs (see package keyrun), and a map of the most recent keys. It is only a cache:
// if a run is damaged, or the quota takes its room, the index is made again from the log.
//
// [Indexes.Latest] gives one key's record, and a [Table] gives all of them as a file. If a key is in several
// partitions, the record with the later date wins, and then the one in the higher partition.
//
// An index is not told of compaction, so an entry can point to a record that is gone. Mostly that means
// that the key is gone. But the entry may also hide a value in another partition, or a committed value
// behind an aborted record. In those cases the record is looked for, and if it is gone the index is made
// again. So what is shown depends on the logs alone.
//
// The cleaner asks [Indexes.HidesValue] before it removes a tombstone, since a value in another partition
// would otherwise come back.
//
// An index's busy lock is held for each use. A table takes those of its partitions in order of number.
// Indexes.sortingKeys comes after them.
package keys
