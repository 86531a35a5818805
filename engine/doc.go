// Package engine is Kafka's log storage as a library.
//
// A [Store] is a Kafka log directory. It holds topics, a [Topic] holds numbered
// partitions, and a [Partition] is a sequence of records with rising offsets.
// On disk a partition is a run of segments, of which only the last is written.
//
// # Writing
//
// [Open] a store, make a topic and a partition, and call [Partition.Append],
// [Partition.AppendLines] or [Partition.AppendBatches]. Settings have Kafka's
// names; see [Topic.Configure]. The engine removes no record by itself: package
// cleaner applies retention and compaction.
//
// An append is visible, and survives the death of the process, when it returns.
// It survives a power cut after [Partition.Sync], or after flush.ms. The page
// cache is the only cache of records.
//
// # Reading
//
// A [Reader] gives records by offset, and follows new ones with
// [Partition.Changed]. A [Stream] gives them as bytes in a format, such as "text"
// or "jsonl". A [View] shows them as a file, with an exact size and any byte
// within reach. [Partition.OffsetAt] finds a time, and [Partition.SetCursor] saves
// a consumer's place.
//
// # Copies and checks
//
// [Store.Snapshot] copies a live store. [Partition.AppendReplica] takes another
// partition's "batches" format and keeps its offsets. A [Verifier] finds and
// repairs damage.
//
// # Concurrency and errors
//
// Stores, topics, partitions and views are safe for concurrent use. Each reader
// belongs to one goroutine at a time, and a record that it returns is valid
// until its next call.
//
// Errors match the sentinels, such as [ErrNoTopic], under errors.Is. [RangeError],
// [OvertakenError] and [DamageError] say under errors.As where a reader can go on.
// Each also matches a syscall.Errno.
package engine
