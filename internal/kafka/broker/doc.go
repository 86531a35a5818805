// Package broker serves a local store to Kafka's clients, as a cluster of one broker. It is a front end
// beside the files, on the same backend.
//
// Each connection has a goroutine, which answers its requests in order. A file named request_*.go holds one
// kind of request, and registers the versions that it implements. Only those are advertised.
//
// Lock order: Server.layout, then coordinator.mu or offsets.mu, then those of the backend.
package broker
