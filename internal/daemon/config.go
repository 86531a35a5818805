package daemon

import (
	"errors"
	"fmt"
	"time"

	"topicfs/internal/kafka/cluster"
)

// Config says what a daemon serves, and how. A reload hands it
// to another release, so its fields are a part of stash.Version's layout.
type Config struct {
	Mountpoint, DataDir string // as Resolve returns them

	// These are as in engine.Options.
	Defaults                         map[string]string
	ReadOnly, Adopt, ReadUncommitted bool

	MaxBytes      int64         // bounds the data directory, unless it is 0
	CheckInterval time.Duration // the time between the cleaner's checks
	AllowOther    bool
	NoExec        bool             // matters only while the mount is made
	Cluster       *cluster.Profile // nil if the store owns the records
	LogFormat     string           // one that IsLogFormat takes

	// Listen is the IP:PORT for Kafka's clients, or empty. The other two are as in broker.Options.
	Listen, Advertise string
	OpenToAll         bool
}

// CheckMaxBytes returns an error if MaxBytes cannot go with the rest.
func (c *Config) CheckMaxBytes() error {
	const least = 4 << 20
	switch {
	case c.MaxBytes == 0:
	case c.MaxBytes < least:
		return errors.New("--max-bytes must be at least 4MiB, or 0 for no limit")
	case c.ReadOnly:
		return errors.New("--max-bytes deletes records, so it cannot go with --read-only")
	case c.Cluster != nil:
		return errors.New("--max-bytes is for a directory's own records; bound a cluster's replicas with --replica-bytes")
	}
	return nil
}

func (c *Config) banner() string {
	text := fmt.Sprintf("mounted: %s\ndata:    %s", c.Mountpoint, c.DataDir)
	if c.Listen != "" {
		text += "\nlisten:  " + c.Listen
	}
	return text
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
