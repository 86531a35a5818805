package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// These are what VersionFile can hold.
const (
	Version = "1\n"
	// VersionUntidy is Version with work that a clean stop finishes: commits in the log of transactions, or changes
	// at the end of a topic's file. A release that knows neither would show a commit in part, or lose the file.
	VersionUntidy = "2\n"
)

// These say why a directory is not fit for the use that was asked, or what it has lost.
var (
	ErrBrokerDir    = fault.New(syscall.EINVAL, "it is a broker's directory")
	ErrPartitionDir = fault.New(syscall.EINVAL, "it is one partition's directory")
	ErrOtherContent = fault.New(syscall.EINVAL, "it holds something else")
	ErrReplica      = fault.New(syscall.EINVAL, "it is a replica of a cluster")
	ErrNoReplica    = fault.New(syscall.EINVAL, "it holds records of its own")
	ErrNoLogs       = fault.New(syscall.EINVAL, "it holds no logs")
	ErrNotAdopted   = fault.New(syscall.EINVAL, "it is not topicfs's to change")
	ErrUnsyncable   = fault.New(syscall.EIO, "it cannot be synced")
	ErrDefaultsLost = fault.New(syscall.EIO, "its defaults are lost")
	ErrSettingsLost = fault.New(syscall.EIO, "a topic's settings are lost")
	ErrShortSegment = fault.New(syscall.EIO, "a segment is shorter than its index says")
	ErrOutdated     = fault.New(syscall.ESTALE, "its owner has changed it while it was read")
)

// IsOurs reports whether topicfs has used the directory, and no broker since. It fails if
// that was a topicfs with another format.
func IsOurs(fsys vfs.FS, dir string) (bool, error) {
	path := filepath.Join(dir, VersionFile)
	data, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	found := strings.TrimSpace(string(data))
	if found+"\n" != Version && found+"\n" != VersionUntidy {
		return false, fault.New(syscall.EINVAL, "%s gives the format version %.20q, and this topicfs reads versions 1 and 2; use a newer topicfs", path, found)
	}
	// A broker makes this file as it starts. Adoption removes it, and topicfs never writes it.
	_, err = fsys.Stat(filepath.Join(dir, RecoveryCheckpoint))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return false, err
}

// BelongsToBroker reports whether a directory that is not ours is a Kafka
// broker's. It fails if the directory is neither that nor free for use.
func BelongsToBroker(fsys vfs.FS, dir string) (bool, error) {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return false, fmt.Errorf("cannot read the data directory: %w", err)
	}
	fromBroker, other := false, ""
	for _, e := range entries {
		_, _, isPartition := ParsePartitionDirName(e.Name())
		if _, suffix, _ := ParseSegmentName(e.Name()); suffix == LogSuffix {
			return false, fault.Of(ErrPartitionDir, "%s is one partition's directory", dir)
		}
		if isPartition && !e.Type().IsRegular() || e.Name() == BrokerIdentityFile || e.Name() == RecoveryCheckpoint {
			fromBroker = true
		} else if e.IsDir() && e.Name() != "lost+found" {
			other = e.Name()
		}
	}
	if !fromBroker && other != "" {
		return false, fault.Of(ErrOtherContent, "%s is not a topicfs data directory, and holds %q", dir, other)
	}
	return fromBroker, nil
}

// ForgetPartitions removes what topicfs knew of the records in each partition, since a broker may
// have changed them. Cursors stay. It does not look in the broker's metadata log. Saving
// a partition's new state makes this durable.
func ForgetPartitions(fsys vfs.FS, dir string) error {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		topic, _, isPartition := ParsePartitionDirName(e.Name())
		if !isPartition || e.Type().IsRegular() || IsBrokerMetadata(fsys, dir, topic) {
			continue
		}
		if err := forgetPartition(fsys, filepath.Join(dir, e.Name())); err != nil {
			return err
		}
	}
	return nil
}

func forgetPartition(fsys vfs.FS, dir string) error {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		// The indexes can stay, since one is trusted only if a summary has its checksum.
		name := e.Name()
		if name == StateFile || strings.HasSuffix(name, SummarySuffix) || strings.HasPrefix(name, KeysPrefix) {
			if err := fsys.Remove(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// IsBrokerMetadata reports whether a topic of the directory is really the metadata log of a KRaft broker.
func IsBrokerMetadata(fsys vfs.FS, dir, topic string) bool {
	if topic != "__cluster_metadata" {
		return false
	}
	_, err := fsys.Stat(filepath.Join(dir, BrokerIdentityFile))
	return !errors.Is(err, fs.ErrNotExist)
}
