// Package keeper splits a daemon into two processes, so that open files outlive the one that does the work.
//
// The keeper holds what must not be let go of: the FUSE device, the data directory's lock, and the
// shared memory of internal/daemon/stash and fs/device. It never reads a request or a record. A worker
// is given those descriptors and serves the mount. When it dies the keeper starts another.
//
// A worker goes through these steps, each of which is one message (message.go):
//
//	worker            keeper
//	prepared    →               it has read the state, and has changed nothing
//	            ←     open      with the stash and the lock; no other worker is alive now
//	opened      →               it has the store; the first time, the keeper now mounts
//	            ←     serve     with the device
//	restored    →               it has the open files
//	serving     →               it has dealt with the requests that were left unanswered
//
// A reload (reload.go) is a planned death: the old worker exits as if killed, so there is one way to
// take over, and every test of a crash is a test of a reload. The keeper then execs the new program.
//
// Keeper is the keeper's side, and Link the worker's. If the keeper dies, the worker exits.
package keeper
