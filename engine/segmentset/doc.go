// Package segmentset keeps one partition's list of segments and its start and end offsets, and lets readers
// finish with the segments that retention or compaction removes under them.
//
// It changes the list only when it is told to. Package partition decides when, makes the change durable
// first, and calls [Set.Add] for a roll, or [Set.Replace] and then [Set.Retire] for a deletion or a rewrite.
//
// # Holds
//
// A reader takes a [Hold] on the segments that it will read. A segment that leaves the list is retired. If no
// hold has it, it is freed at once, which deletes its files. Otherwise its files are renamed to *.deleted,
// and it is freed when its last hold closes, or when file.delete.delay.ms is over. For a segment that
// compaction has replaced, that delay starts again with each read.
//
// A packed segment has the records of the one that it replaces, so holds move on to it, and the old one is freed
// under any read that is going on. [Hold.ThroughPacking] makes such a read again. Only a verbatim hold, whose
// reader gives out the stored bytes, keeps the old segment, and for as long as its records are in the log.
//
// # Eras
//
// Each call of Replace starts a new era, and the set knows in which eras each segment came and went. So one
// number says which segments a reader has. The set saves this in a handover.Store, with the retired
// segments, so that the next process can give open files the same bytes after a reload or a crash.
//
// # Invariants
//
//   - Once loaded, the list is never empty, and is in order of base offset. Only its last segment is active.
//   - The list is copied on write, so it and the offsets can be read without a lock.
//   - The end passes a record only when that is in its segment, and any transaction that it opens is known.
//   - The start moves before segments leave the list, so a reader that misses one finds its offsets deleted.
//   - An era is announced in the handover.Store before the disk is changed. So a change that the next
//     process finds half done belongs to the era that was announced last.
//
// # Locks
//
// A Set is safe for concurrent use. Locks are taken in this order:
//
//	Set.reaping    while retired segments are freed
//	Segment.busy   which freeing or renaming a segment waits for, so that is never done under Set.mu
//	Set.mu         briefly, for the set and all of its holds
//	Segment.mu, and the lock of the handover.Store
//
// Nothing is taken under segmentList.mu.
package segmentset
