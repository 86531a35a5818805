// Package daemon starts, finds and stops the processes that serve a mount. It parses no
// flags: package cli fills in a [Config], and calls it. Which flags go together, and which a reload can
// change, is decided here (flags.go, amend.go), since only the daemon knows those that a reload leaves out.
//
// A daemon is two processes, a keeper and a worker; package keeper says why. They take these steps,
// and undo them in reverse order:
//
//  1. The keeper refuses a mount that cannot work, and clears a dead one (preflight.go).
//  2. The worker opens the store, the cleaner and the backend (worker.go).
//  3. The keeper mounts (host.go). It then says that the mount is ready, either to the service
//     manager (serve.go) or to the command that started the daemon (background.go).
//  4. The worker serves until an unmount, a stop command or a signal to the keeper.
//
// `topicfs serve` is one process with no mount, which opens the same parts as a worker (standalone.go).
//
// Other topicfs commands find a mount in the kernel's mount table (mounttable.go), and reach its
// daemon through the mount's .daemon file (control.go, unmount.go). The daemon may be of an older
// release than the command, so that file's content and commands must stay as they are.
package daemon
