package daemon

import (
	"log/slog"

	"topicfs/internal/sys/privilege"
)

// Each process keeps only what it needs. A reload can regain nothing, so if a later release needs
// more than keeperNeeds, its users must unmount and mount. packaging/topicfs.service has the same list.
const (
	// The data directory and a snapshot's destination may belong to any user.
	standaloneNeeds = privilege.Files
	// A worker looks at the system call that its caller is in, to tell whether the kernel has cut a write.
	workerNeeds = privilege.Files | privilege.Inspect
	// A helper unmounts, or touches users' files through a private copy of the mount.
	helperNeeds = privilege.Files | privilege.Mount
	// The keeper listens, and passes the rest on. A starting worker gives a socket away in broker.ProbeOwners.
	keeperNeeds = workerNeeds | helperNeeds | privilege.LowPorts | privilege.Chown
)

// keepOnly only warns if it fails, since a sandbox that forbids the calls must not keep the daemon from starting.
func keepOnly(needs privilege.Set, logger *slog.Logger) {
	if err := privilege.KeepOnly(needs); err != nil {
		logger.Warn("cannot give up the privileges that this process does not need", "cause", err.Error())
	}
}

// keepOnlyIfMounter is keepOnly for a process that may have to unmount. If that takes fusermount3,
// the process is left as it is, since no-new-privileges would keep a setuid program from working.
func keepOnlyIfMounter(needs privilege.Set, logger *slog.Logger) {
	if mayMountDirectly() {
		keepOnly(needs, logger)
	}
}

func mayMountDirectly() bool { return privilege.Has(privilege.Mount) }
