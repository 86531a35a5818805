// Package daemon is the life of the process that serves a mount, seen from both sides.
// It knows nothing of flags: internal/cli fills in a Config, and calls it.
//
// Inside the daemon, serve.go runs these steps, and undoes them in reverse order:
//
//  1. Refuse a mount that cannot work, and clear a dead one (preflight.go).
//  2. Open the store, and start the cleaner.
//  3. Open the backend, which is the store itself or a cluster.
//  4. Mount, and say that the mount is ready: to the service manager, or to
//     the process that started the daemon (background.go).
//  5. Wait for an unmount, a stop command or a signal.
//
// Outside it, other topicfs commands find a mount in the kernel's mount table
// (mounttable.go), and reach its daemon through the mount's .daemon file (process.go).
// Unmount and Snapshot are built on those two.
package daemon
