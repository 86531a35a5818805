package daemon

import (
	"fmt"
	"time"

	"topicfs/internal/cluster"
)

// Config says what a daemon serves, and how. It does not change once serving begins. A reload hands
// it to another release, so its fields are a part of stash.Version's layout.
type Config struct {
	Mountpoint, DataDir string // as Resolve returns them

	// These are as in engine.Options.
	Defaults                         map[string]string
	ReadOnly, Adopt, ReadUncommitted bool

	CheckInterval time.Duration // the time between the cleaner's checks
	AllowOther    bool
	Cluster       *cluster.Profile // nil if the store owns the records
	LogFormat     string           // one that IsLogFormat takes
}

func (c *Config) banner() string {
	return fmt.Sprintf("mounted: %s\ndata:    %s", c.Mountpoint, c.DataDir)
}

// facts is a Config with what the keeper has found out since. It is a part of the same layout.
type facts struct {
	*Config
	// LockPatience is how long the first worker waits for the data directory's lock.
	LockPatience time.Duration
	// DataID tells the data directory from another at the same path.
	DataID fileID
	// Major and Minor are the mount's device number.
	Major, Minor int
	LogPath      string // empty unless the log is a file of the daemon's own
}

type fileID struct{ Device, Inode uint64 }
