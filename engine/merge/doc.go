// Package merge shows all the partitions of a [Scope] as one file, with an exact size and any byte within reach.
// A scope is one topic, or several.
//
// A [Merge] has a view of each partition, called a source, and a list of stretches. A stretch is a run of the
// file's bytes, and takes a span of records from one or more sources.
//
// The first stretch has the records that were there when the merge was made. They are merged by time: the
// partition whose next record is the earliest goes next, and of several the first by topic and number.
// While the merge is open, each later append adds a stretch, in the order that [Arrivals] has noted. So bytes
// never move, even if a late record has an early date.
//
// The merged order is not stored. To start in the middle, a reader bisects time: for any time, the first
// record of that time or later in each partition is a place that the merge passes through, and the views
// know how many bytes come before those records.
//
// An open merge is saved in the handover store, so that the next process gives the same bytes.
//
// A Merge is safe for concurrent use. Its growing lock comes before its mu.
package merge
