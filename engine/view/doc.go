// Package view reads one partition, in three ways.
//
//   - A [RecordReader] gives records by offset. It carries on through compaction.
//   - A [Stream] gives them as bytes in a format, such as "text" or "jsonl", once from start to end.
//   - A [View] shows them as a file. It knows its exact size, a [Reader] of it can start at any byte,
//     and a byte never changes or moves once the view has it.
//
// A view is a list of parts. Each part is a run of records in one segment, with its size and its position
// in the file. Only the last part can grow. Package segment finds the bytes within a part.
//
// All three keep a segmentset.Hold while they are open, so records that the cleaner removes stay
// readable for file.delete.delay.ms. After that a read fails, and never skips records silently.
//
// Between calls a reader keeps its decoded batch, and lends that memory to the store's budget. The
// budget may take it back from any goroutine, and the reader then decodes the batch again.
//
// A view or a stream can be saved as a plain value. The next process restores it from that, so that
// files stay open through a reload or a crash.
//
// A View is safe for concurrent use. Its sizing lock comes before its mu. Readers and streams belong to
// one goroutine at a time.
package view
