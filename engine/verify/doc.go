// Package verify finds damage in a data directory, and takes it out.
//
// [Verifier.Verify] checks every checksum, offset, record and index entry. It takes no lock and changes
// nothing, so it works on a store that is mounted, on a broker's directory and on a single segment.
//
// [Verifier.Repair] opens the store, which must not be in use. It rewrites each damaged segment without the
// damage, by the same crash-safe swap that compaction uses, and keeps the removed bytes in a file beside it.
package verify
