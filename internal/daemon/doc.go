// Package daemon is the life of the processes that serve a mount, seen from both sides.
// It knows nothing of flags: internal/cli fills in a Config, and calls it.
//
// A daemon is a keeper and a worker; see internal/daemon/keeper. They take these steps, and undo
// them in reverse order:
//
//  1. The keeper refuses a mount that cannot work, and clears a dead one (preflight.go).
//  2. The worker opens the store, the cleaner and the backend (worker.go).
//  3. The keeper mounts, and says that the mount is ready: to the service manager (host.go), or to
//     the process that started the daemon (background.go).
//  4. The worker serves until an unmount, a stop command or a signal to the keeper.
//
// Outside it, other topicfs commands find a mount in the kernel's mount table
// (mounttable.go), and reach its daemon through the mount's .daemon file (process.go).
// Unmount, Reload and Snapshot are built on those two.
package daemon
