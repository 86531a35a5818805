// Package datadir knows the data directory: the names in it, the small files that
// topicfs and Kafka keep there, and whose directory it is. It holds no state of a
// store, and reads no records.
package datadir

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// The files of the data directory itself. Kafka refuses to start if it finds a
// directory there that is no partition's, so topicfs adds only plain files.
const (
	LockFile     = ".lock"
	VersionFile  = "topicfs.version"
	DefaultsFile = "topicfs.defaults"
	// OriginFile marks a replica, and names its cluster.
	OriginFile  = "topicfs.replica"
	ClockFile   = "topicfs.clock"
	ReserveFile = "topicfs.reserve"
	// ServedFile marks a directory that Kafka's clients have been served from.
	ServedFile = "topicfs.served"
	// TransactionsFile is the log of the transaction coordinator, which has a scratch file of its own.
	TransactionsFile = "topicfs.transactions"
	ScratchSuffix    = ".tmp"
	TopicSuffix      = ".topic"
	// DroppedPrefix begins the names of the files that hold lines which could not be stored.
	DroppedPrefix = "topicfs.dropped."
	// RemovedDir is where a partition goes to be deleted. Kafka too deletes a directory so named.
	RemovedDir = "topicfs-0.removed-delete"
	// ScratchFile is written and then renamed, here and in a partition's directory.
	ScratchFile = "topicfs.tmp"
)

// The files in a partition's directory. A suffix follows a segment's base offset.
const (
	StateFile   = "topicfs.state"
	CursorsFile = "topicfs.cursors"
	// KeysPrefix begins the names of the key index's files.
	KeysPrefix = "topicfs.keys."

	LogSuffix      = ".log"
	OffsetsSuffix  = ".index"
	TimesSuffix    = ".timeindex"
	GapsSuffix     = ".gaps"
	DatesSuffix    = ".dates"
	PositionSuffix = ".pos"
	SummarySuffix  = ".summary"
	// LineageSuffix ends the name of the file that says which earlier logs a packed one stands for.
	LineageSuffix = ".lineage"

	// These mark bytes that recovery and repair have taken out, for the user to look at.
	TornSuffix    = ".torn"
	DamagedSuffix = ".damaged"

	// These mark the steps of compaction, as in Kafka.
	CleanedSuffix = ".cleaned"
	SwapSuffix    = ".swap"
	DeletedSuffix = ".deleted"
)

const baseDigits = 20

var topicName = regexp.MustCompile(`^[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,248}$`)

// IsTopicName reports whether a topic may be called name.
func IsTopicName(name string) bool { return topicName.MatchString(name) }

// PartitionDirName returns the name of a partition's directory.
func PartitionDirName(topic string, number int) string { return topic + "-" + strconv.Itoa(number) }

// ParsePartitionDirName is the reverse of PartitionDirName.
func ParsePartitionDirName(name string) (topic string, number int, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	if dash < 0 {
		return "", 0, false
	}
	topic = name[:dash]
	number, err := strconv.Atoi(name[dash+1:])
	return topic, number, err == nil && number <= math.MaxInt32 && IsTopicName(topic) && name == PartitionDirName(topic, number)
}

// DroppedName names the file for a line that a user wrote, and that was dropped at a time in epoch milliseconds.
func DroppedName(millis int64, user uint32) string {
	return fmt.Sprintf("%s%d.%d", DroppedPrefix, millis, user)
}

// ParseDroppedName is the reverse of DroppedName.
func ParseDroppedName(name string) (millis int64, user uint32, ok bool) {
	_, err := fmt.Sscanf(name, DroppedPrefix+"%d.%d", &millis, &user)
	return millis, user, err == nil && name == DroppedName(millis, user)
}

// SegmentName returns what the names of a segment's files start with.
func SegmentName(base int64) string { return fmt.Sprintf("%0*d", baseDigits, base) }

// FileName names one of a segment's files. An alias other than 0 gives a name that
// cannot clash with a live segment's, and that the next Open removes.
func FileName(base, alias int64, suffix string) string {
	if alias == 0 {
		return SegmentName(base) + suffix
	}
	return fmt.Sprintf("%s.%d%s%s", SegmentName(base), alias, suffix, DeletedSuffix)
}

// ParseSegmentName splits the name of one of a segment's files.
func ParseSegmentName(name string) (base int64, suffix string, ok bool) {
	if len(name) <= baseDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:baseDigits], 10, 63)
	return int64(n), name[baseDigits:], err == nil
}
