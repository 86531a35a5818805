package daemon

import (
	"fmt"
	"log/slog"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/kafka/cluster"
	"topicfs/internal/monitor"
)

// Config says what a daemon serves, and how. A reload hands it to another release, in package
// handover's encoding.
type Config struct {
	// These two paths must come from Resolve. ServeWithoutMount has no use for the first.
	Mountpoint string `cbor:"mountpoint,omitempty"`
	DataDir    string `cbor:"data_dir,omitempty"`

	// Foreground says that ServeInForeground runs the daemon.
	Foreground bool `cbor:"foreground,omitempty"`

	// These are passed on in engine.Options.
	Defaults        map[string]string `cbor:"defaults,omitempty"`
	ReadOnly        bool              `cbor:"read_only,omitempty"`
	Adopt           bool              `cbor:"adopt,omitempty"`
	ReadUncommitted bool              `cbor:"read_uncommitted,omitempty"`

	// MaxBytes bounds the data directory, unless it is 0.
	MaxBytes int64 `cbor:"max_bytes,omitempty"`
	// CheckInterval is the time between the cleaner's checks.
	CheckInterval time.Duration `cbor:"check_interval,omitempty"`
	AllowOther    bool          `cbor:"allow_other,omitempty"`
	NoExec        bool          `cbor:"no_exec,omitempty"`
	// Cluster is the Kafka cluster that owns the records, or nil if the data directory does.
	Cluster *cluster.Profile `cbor:"cluster,omitempty"`
	// LogFormat is a name that IsLogFormat accepts.
	LogFormat string `cbor:"log_format,omitempty"`

	// Listen is the IP:PORT at which Kafka's clients are served, or empty.
	Listen string `cbor:"listen,omitempty"`
	// These are passed on in broker.Options.
	Advertise string `cbor:"advertise,omitempty"`
	OpenToAll bool   `cbor:"open_to_all,omitempty"`
}

func (c *Config) storeOptions(journal *monitor.Journal, logger *slog.Logger) engine.Options {
	options := engine.Options{
		Defaults:        c.Defaults,
		ReadOnly:        c.ReadOnly,
		Adopt:           c.Adopt,
		ReadUncommitted: c.ReadUncommitted,
		ForClients:      c.Listen != "",
		Report:          journal.Report,
		Logger:          logger,
	}
	if c.MaxBytes > 0 {
		options.MaxBytes = c.MaxBytes
		options.OtherBytes = 2 * c.logLimit()
	}
	return options
}

func (c *Config) cleanerOptions(journal *monitor.Journal, logger *slog.Logger) cleaner.Options {
	return cleaner.Options{Interval: c.CheckInterval, Report: journal.Report, Logger: logger}
}

func (c *Config) banner() string {
	text := fmt.Sprintf("mounted: %s\ndata:    %s", c.Mountpoint, c.DataDir)
	if c.Listen != "" {
		text += "\nlisten:  " + c.Listen
	}
	return text
}

// setup is what the keeper gives each worker: the Config, and what it has found out since it started.
type setup struct {
	*Config `cbor:"config,omitempty"`
	// LockPatience is how long the first worker waits for the data directory's lock.
	LockPatience time.Duration `cbor:"lock_patience,omitempty"`
	// DataID tells the data directory from another that is later put at the same path.
	DataID fileID `cbor:"data_id,omitempty"`
	// Major and Minor are the mount's device number.
	Major int `cbor:"major,omitempty"`
	Minor int `cbor:"minor,omitempty"`
	// LogPath is the daemon's own log file, or empty if it logs to the standard error that it was given.
	LogPath string `cbor:"log_path,omitempty"`
	// IsConnectionNew is set during a reload that changes how the cluster is reached.
	IsConnectionNew bool `cbor:"is_connection_new,omitempty"`
}
