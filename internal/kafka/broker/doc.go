// Package broker serves a local store to Kafka's clients, as a cluster of one broker. It is a front end
// beside the files, on the same backend, and needs no mount. Where it could go either way, it does as Kafka does.
//
// Each connection has a goroutine, which answers its requests in order. A file named request_*.go holds one
// kind of request, or a few small ones. It opens with what the request does, and registers the versions that it
// implements. Only those are advertised.
//
//	server.go, owner*.go    taking connections, and who gets in
//	connection.go           reading a request, and sending its answer
//	limits.go, answers.go   the bounds on requests, and on the memory of requests and answers
//	topics.go, epochs.go    finding and making partitions; checking a client's leader epoch
//	offsets.go              the groups' offsets, which are the cursors of their names
//	transactions.go         what each version of a request knows of transactions, and their error codes
//	group/                  the groups' members, and who reads which partition
//
// Some of the protocol is left out on purpose:
//
//   - Replication and the metadata quorum, since there is only one broker.
//   - TLS, SASL and ACLs. The kernel says which user a local connection belongs to, and that decides.
//   - Fetch sessions, which only make requests smaller.
//
// Share groups and Streams groups are not implemented either. A request for anything that is
// missing gets a code at which clients give up, and its cause is reported.
//
// Lock order: Server.topicsMu or Server.pendingMu, then the lock of package group or offsets.mu, then those of the backend.
package broker
