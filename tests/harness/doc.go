// Package harness runs the real topicfs program on real mounts, for the packages beside it.
// They import it with a dot, and call [Main] from TestMain.
//
// A test works in a [Site]: a temporary directory with a mount point and a data directory.
// It drives the site with shell scripts, with system calls, or with Kafka's clients. When the
// test ends, the site is unmounted, its daemon's log is searched for crashes and races, and
// `topicfs verify` checks its data.
//
// Packages run side by side, each as a process of its own. Within a package, two kinds of
// test must not call t.Parallel:
//   - A test that depends on the last close of a file that it opened itself. Each process that
//     another test starts holds a copy of that descriptor for a moment, which delays the close.
//   - A test that waits for the daemon to exit after a plain umount, if others in its package
//     make mount namespaces. A new namespace copies every mount, and keeps its daemon alive.
//
// docs/internals/testing.md says what each package shows.
package harness
