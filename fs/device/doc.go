// Package device is the loop on /dev/fuse. It reads requests, has go-fuse's ProtocolServer decode
// and dispatch them, and sends the replies. It knows nothing of what the files are.
//
// Having its own loop gives it four things:
//
//   - Each request is in shared memory until it is answered, so if the process dies the next one
//     answers it (intake.go, orphans.go).
//   - It takes in every waiting request before it starts on any. The kernel queues a RELEASE before
//     close(2) returns, so the handler hears of it before any request that came later (listen.go).
//   - A handler can park a request, which then needs no goroutine (call.go).
//   - It answers POLL.
package device
