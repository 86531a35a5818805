package failpoint

// Variable is the environment variable that lists the faults.
const Variable = "TOPICFS_FAILPOINTS"

// Point names a place in the program where a test can plant a fault.
type Point string

// These points are given to Reach.
const (
	// Lookup comes before a name is looked up. The subject is the name.
	Lookup Point = "lookup"
	// WriteStored comes after a write's records are stored, and before its result is saved for the
	// next worker. The subject is the bytes that were written.
	WriteStored Point = "write-stored"
	// These are the steps of a transaction's commit. The subject is its name.
	BeforeDecision Point = "before-decision"
	AfterDecision  Point = "after-decision"
	AfterMarkers   Point = "after-markers"
	// SegmentSync comes before a segment's log is synced. It has no subject.
	SegmentSync Point = "segment-sync"
)

// These points are switches, with no action. The code asks IsSet, and plays the fault itself.
const (
	// NoPrune makes the daemon behave as it does before Linux 6.18, which brought NOTIFY_PRUNE.
	NoPrune Point = "no-prune"
	// Impatient shortens the times after which a worker counts as hung, and a command gives up.
	Impatient Point = "impatient"
	// WorkerStart makes a worker fail just after it has opened the store.
	WorkerStart Point = "worker-start"
)
