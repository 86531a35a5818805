// Package broker serves a local store to Kafka's clients, as a cluster of one broker. It is a front end
// beside the files, on the same backend.
//
// Each connection has a goroutine, which answers its requests in order. A file named request_*.go holds one
// kind of request. It opens with what the request does, and registers the versions that it implements. Only
// those are advertised. The coordinator keeps the consumer groups that have members. A group's offsets are
// the cursors of its name, so the files and the clients see the same ones.
//
// Some of the protocol is left out on purpose:
//
//   - Replication and leader epochs, since there is only one broker.
//   - TLS, SASL and ACLs. The kernel says which user a local connection belongs to, and that decides.
//   - Topic ids, since a topic is known only by its directory's name. That caps several requests' versions.
//   - Fetch sessions, which only make requests smaller.
//
// Transactions and the newer protocol for consumer groups are not implemented either.
//
// Lock order: Server.topicsMu, then coordinator.mu or offsets.mu, then those of the backend.
package broker
