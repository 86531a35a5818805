// Package segment reads and writes one segment of a partition: a .log file of Kafka batches, and the
// files that are derived from it. Which segments make up a partition is left to package segmentset.
// When to roll, sync, delete and compact is left to package partition, which a segment knows as its [Owner].
//
// # Files
//
// Only the log is the truth. The other files are rebuilt from it when they are missing or wrong.
//
//	BASE.log          the batches
//	BASE.index        offset to position in the log, as in Kafka
//	BASE.timeindex    timestamp to offset, as in Kafka
//	BASE.gaps         where offsets jump, since a batch's checksum does not cover its offset
//	BASE.dates        timestamps that are out of order
//	BASE.FORMAT.pos   how many bytes a format, such as jsonl, renders before a batch
//	BASE.summary      totals, transactions, producers, and a checksum of each index
//
// BASE.lineage is not derived. It lets a packed copy keep the identity of the log that it replaces.
//
// Loading reads only the summary. The first use prepares the segment, which means to check the indexes
// against the summary, and to index whatever it does not cover.
//
// A segment is active while it takes appends, sealed once a later one exists, retired when it has left
// the partition, and freed when its files are gone. Only a freed one cannot be read.
//
// # Reading
//
// Each layer uses the one before it. A scanner gives checked batches, a [Walker] gives their records, a
// [Renderer] turns records into a format's bytes, and a [PartReader] starts at any one of those bytes.
//
// # Invariants
//
//   - A summary on disk covers only synced bytes, so it is true after any crash.
//   - No batch is given out before its checksum and its offset are checked.
//   - Damage counts as at least one rendered byte, so a reader fails there, and cannot skip records unawares.
//
// # Locks
//
// A [Segment] and a [Dir] are safe for concurrent use. Locks are taken in this order:
//
//	Dir.scratch          while the directory's scratch file is in use
//	positionIndex.busy   while a reader extends a position index
//	Segment.busy         while the log or the indexes grow, are renamed or are removed
//	batchCache.loading   while a large batch is read and decompressed
//	Segment.mu, naming   briefly, and never together
//
// The locks of indexes, pools and budgets come after all of these.
package segment
