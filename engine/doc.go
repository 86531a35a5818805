// Package engine is Kafka's log storage as a library.
//
// A [Store] is a Kafka log directory. It holds topics, a [Topic] holds numbered
// partitions, and a [Partition] is a sequence of records with rising offsets.
// On disk a partition is a run of segments, of which only the last is written.
//
// Records can be read in two ways. A [Reader] goes by offset. A [View] shows a
// range of records as a file, with an exact size and any byte within reach.
//
// An append is visible, and survives the death of the process, when it returns.
// It survives a power cut after [Partition.Sync], or after flush.ms. The page
// cache is the only cache of records.
//
// Stores, topics, partitions and views are safe for concurrent use. Each reader
// belongs to one goroutine at a time, and a record that it returns is valid
// until its next call.
//
// Errors match a syscall.Errno under errors.Is: ENOENT, EEXIST and ENOTEMPTY for
// topics and partitions, EINVAL and EMSGSIZE for refused input, ERANGE for an
// offset outside the partition, ESTALE for records that have since been
// removed, and EIO for damage.
package engine

import "topicfs/internal/record"

// Record is one entry of a partition.
type Record = record.Record

// Header is a named value that travels with a record.
type Header = record.Header
