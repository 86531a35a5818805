// Package cluster shows a Kafka cluster as a backend. Writes go to the cluster, which orders and keeps the
// records. Each partition in use is fetched, batch for batch, into a local store, and all reads come from
// that copy, its replica. One fetcher goroutine for each leading broker fills the replicas, and one
// watcher goroutine keeps leaders and settings up to date.
//
// A replica must always be a prefix of its leader's log. That is checked under each new leader and after
// any error (check.go), and a replica that fails is deleted and fetched again.
//
// Each partition has an idempotent producer (produce.go). A cursor is a consumer group's committed offset
// (cursors.go), and a member of such a group is a franz-go client that fetches nothing (member.go).
//
// A transaction (transaction.go) is Kafka's. Its transactional id follows from the cursor that it moves, so on all
// hosts together only one is open for a cursor, and a newer one fences the older (holder.go). It compares the cursor
// after that fencing, so no records are committed twice, whatever the group believes (claim.go).
//
// Locks are taken in this order, and never two from one line at once:
//
//	transaction.mu
//	producer.mu, replica.logMu
//	remotePartition.openMu
//	Cluster.metadataMu
//	Cluster.mu, topic.configMu, replica.mu, member.mu
//
// Only the first three lines may be held during a request to the cluster. The locks of the engine, the
// cleaner and Options.Report come after all of these, since none of them calls back into this package.
package cluster
