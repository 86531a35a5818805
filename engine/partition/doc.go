// Package partition keeps one partition: a sequence of records with rising offsets, stored as a directory
// of segments of which only the last is written. It appends, syncs, recovers, deletes, compacts and packs.
// Package view reads, and package cleaner decides when to clean.
//
// A [Partition] is made of parts. Each has its own fields, and uses only the parts above it here.
//
//	flusher     the timer of the background flush, and which segments' summaries are out of date
//	common      the directory, the settings, the counters, and whether writes are refused
//	segments    the list of segments, the start and the end (a segmentset.Set)
//	durability  syncing, and the state file
//	producers   the open transactions, and the sequence numbers of idempotent producers
//	epochs      the leader epochs, by which a Kafka consumer notices that the log has lost its end
//	appender    adding batches, and starting new segments
//	cursors     the offsets that consumers have saved
//	upkeep      saving summaries, deleting segments, and swapping rewritten ones in
//
// # Invariants
//
//   - One append runs at a time. When it returns, its records are visible and survive the death of the
//     process. One that fails has stored only whole batches, from the first on.
//   - No state file, summary or cursor on the disk counts a record that is not synced. So recovery can
//     trust the log below the state's recovery point, and checks what lies past it.
//   - The state file allows for a gap in the offsets, or a transaction, before the first is written.
//   - A new start is on the disk before any segment below it is removed.
//   - After a failed sync, the partition refuses writes until the store is mounted again.
//
// # Locks
//
// These are taken in this order. Readers take only those of the last line.
//
//	Partition.rewriting, or a slot of Resources.flushes
//	Partition.loading
//	upkeep.summarizing
//	upkeep.mu
//	cursors.mu
//	appender.mu
//	durability.mu, or sealedHistories.mu
//	the locks of segmentset and segment, and flusher.mu
//
// [Quota.Claim] and [Topic.StartMoved] take locks of the quota and the store, and may use any
// partition. So they are called with none of these held.
package partition
