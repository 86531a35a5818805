// Package quota keeps a data directory within a size. It is what the flag --max-bytes turns on.
//
// A vfs.Meter counts every byte as it is written, by topic. Each append first claims its size, and
// keeps the claim until it has written, so that appends which run at once cannot pass the limit together.
//
// The last tenth of the limit is headroom, and the threshold is where that begins. Below the threshold,
// every write goes ahead. A write that would pass it first makes room, in this order:
//
//  1. It frees the deleted segments that are kept only for open readers.
//  2. It compacts the partitions that have enough new records. That loses no record.
//  3. It packs the segments of small batches, which loses none either.
//  4. It deletes the oldest records of the largest topic that allows deletion. A topic does not if it is
//     compacted, or has retention.ms=-1.
//
// In a store that has a cleaner, steps 2 to 4 run beside the writes, and any topic may use half the headroom meanwhile.
//
// If that is not enough, the write may use part of the headroom. The smaller its topic, the larger that
// part, so the largest topic is the first to get ENOSPC.
//
// No record is deleted for what reading or compaction writes, or for the files of dropped lines. Those
// are counted apart, and key indexes and dropped lines are removed when their room is needed.
//
// One write at a time makes room, under Quota.makingRoom. Its holder takes locks of the store and of
// partitions, so none of those may be held by a caller of [Quota.Claim].
package quota
