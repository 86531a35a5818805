// Package watch lets inotify watchers hear of new records.
//
// The kernel raises inotify events only for changes that go through the mount, and only on the node that
// they go through. But records also arrive through other names, from Kafka clients and from a cluster. So
// whenever a partition grows, a helper process called the nudger sets the time of each of its nodes that
// may be watched, and the kernel raises IN_MODIFY for that.
//
// The daemon cannot tell which nodes are watched, so it takes all that the kernel remembers. A node that has
// lost its name to a newer node can still be watched; the nudger reaches it by its id, in [AliasDir].
//
//	watchers.go  which nodes may be watched, and the rounds in which they are touched
//	nudger.go    the process that touches them
package watch
