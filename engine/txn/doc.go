// Package txn is a store's transaction coordinator. A transaction is appends to any partitions, and cursors to
// move. All of it takes effect or none, through any crash. In a partition it is Kafka's transactional batches
// and a marker, so readers and brokers need nothing from this package.
//
// There are two kinds of user. A Kafka client is a holder: it keeps a name and a producer id from one transaction
// to the next, and its open transaction lasts through a reload. A [Direct] transaction lives only in this process.
//
// # A commit
//
//  1. The transaction stops taking records, and its partitions are synced.
//  2. The decision is added to the coordinator's log, and synced. This is the moment of the commit.
//  3. Each partition gets its marker, and the cursors are saved.
//  4. The decision stays in the log until the markers are known to be synced.
//
// Recovery does step 3 again for each decision in the log, and aborts every other open transaction. So an
// abort is safe without the log, and a full disk cannot stop one.
//
// # Invariants
//
//   - No commit marker is written before its decision is on the disk, and no abort marker once the decision may be.
//   - A holder's open transaction goes on only in a process that has taken over from the last one, since
//     otherwise some of its records may be lost. Its beginning is on the disk before it takes any, so that the
//     holder is then fenced and cannot commit the rest.
//   - A commit replaces only the version of a cursor that it found, so step 3 can be late or be done twice.
//   - A name's next transaction begins only when the last has all its markers and cursors.
//   - From the first entry in the log until a clean stop, the directory has a format version that releases
//     without a coordinator refuse.
//
// # Locks
//
// These are taken in this order, and after Store.changing. The last two are never held while a partition is changed.
//
//	Coordinator.tidying
//	Coordinator.recovering
//	transaction.finishing
//	Coordinator.completing
//	Coordinator.mu
//	log.syncing
package txn
