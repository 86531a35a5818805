// Package ingest cuts the bytes that are written to one open file into records.
//
// A [Writer] keeps the unfinished line between writes, and gives whole lines to a [Sink]. What it stores is
// always a prefix of whole lines. After a failure it drops its unfinished line and refuses everything,
// because a caller that goes on may do so from the middle of a line.
//
//	lines.go        plain text, in which each line is a record's value
//	multiline.go    which lines of plain text form one record, under multiline.start
//	held.go         plain text in a transaction, where a record's lines may come in several writes
//	parsed.go       formats such as jsonl, in which each line describes a record
//	batches.go      Kafka's batches
//	conditional.go  lines that must go to a given offset, all or none
//	router.go       a sink that spreads records over a topic's partitions
//
// If the process dies during a write, the next process makes that write again. It restores the writer's
// [State] from before the write, and skips the records that a [Progress] has noted as stored.
package ingest
