// Package keeper splits a daemon into two processes, so that open files outlive the one that does the work.
//
// The keeper holds what must never be closed: the FUSE device, the data directory's lock, any
// listening socket, and the shared memory of packages stash and device. It never reads a request or
// a record. A worker is given those descriptors and serves the mount. When the worker dies, the
// keeper starts another, as it does when the worker hangs (pulse.go). When the keeper dies, the worker exits.
//
// [Keeper] is the keeper's side, and [Link] is the worker's. A worker starts in these steps, each of
// which is one message (message.go, start.go):
//
//	worker        keeper
//	prepared  →            It has read the keeper's state, and has changed nothing.
//	          ←   open     Here are the stash and the lock. No other worker is alive now.
//	opened    →            It has opened the store. The first time, the keeper now mounts.
//	          ←   serve    Here is the device.
//	restored  →            It has taken over the open files.
//	serving   →            It has dealt with the requests that were left unanswered.
//
// A reload (reload.go) is a planned crash. Once a worker of the new program is prepared, the old
// worker exits as if it had been killed. So there is only one way to take over, and every test of a
// crash is also a test of a reload. The keeper then execs the new program itself.
//
// The keeper also starts the worker's helpers, which need privileges that a worker lacks (helper.go).
//
// The messages and the keeper's state (state.go) pass between different releases at a reload, so
// they are in package handover's encoding.
package keeper
