// Package device is the daemon's end of /dev/fuse. It mounts and unmounts, reads the kernel's
// requests, has go-fuse's ProtocolServer decode all but the commonest for a [Handler], and sends the
// replies. It knows nothing of what the files are.
//
// go-fuse has a loop of its own, but this one does four things more:
//
//   - It keeps each request in shared memory until it is answered (intake.go). If the worker dies,
//     the next one finds the request there and answers it. Such a request is an orphan (orphans.go).
//   - Before it serves a request, it reads every earlier RELEASE (loop.go). The kernel queues a RELEASE
//     before close(2) returns, so the handler hears of that close before any later request.
//   - A handler can park a request that must wait, such as a read at the end of a stream. A parked
//     request takes no goroutine (request.go).
//   - It answers POLL.
//
// While requests come back to back, the loop spins on the device instead of sleeping (spin.go).
// Bytes that are already in a file are sent without a copy (splice.go).
//
// Conn.draining is the outermost lock of a worker. No lock is taken while any other of this
// package's locks is held.
package device
