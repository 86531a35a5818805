package engine

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"topicfs/internal/fault"
)

// Kafka aborts on a directory in the store that is no partition, and on some
// suffixes in a partition. Our own names keep clear of both.
const (
	lockFile     = ".lock"
	versionFile  = "topicfs.version"
	defaultsFile = "topicfs.defaults"
	scratchFile  = "topicfs.tmp"
	reserveFile  = "topicfs.reserve"
	topicSuffix  = ".topic"
	// removedDir is in Kafka's pattern for a partition that awaits deletion.
	removedDir = "topicfs-0.removed-delete"

	stateFile      = "topicfs.state"
	logSuffix      = ".log"
	offsetsSuffix  = ".index"
	timesSuffix    = ".timeindex"
	gapsSuffix     = ".gaps"
	positionSuffix = ".pos"
	summarySuffix  = ".summary"
	tornSuffix     = ".torn"

	baseDigits = 20
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,248}$`)

// CheckTopicName refuses what is no topic's name.
//
// It is not for use outside this module.
func CheckTopicName(name string) error {
	if !topicName.MatchString(name) {
		return fault.New(syscall.EINVAL, "%q is no topic name; use 1 to 249 of a-z A-Z 0-9 . _ - and do not start with a dot", name)
	}
	return nil
}

func partitionDirName(topic string, number int) string { return topic + "-" + strconv.Itoa(number) }

func parsePartitionDirName(name string) (topic string, number int, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	if dash < 0 {
		return "", 0, false
	}
	topic = name[:dash]
	number, err := strconv.Atoi(name[dash+1:])
	return topic, number, err == nil && number <= math.MaxInt32 && topicName.MatchString(topic) && name == partitionDirName(topic, number)
}

func segmentName(base int64) string { return fmt.Sprintf("%0*d", baseDigits, base) }

// fileName names one of a segment's files. Under an alias, the name is one that
// does not stand in a live segment's way, and that any start removes.
func fileName(base, alias int64, suffix string) string {
	if alias == 0 {
		return segmentName(base) + suffix
	}
	return fmt.Sprintf("%s.%d%s%s", segmentName(base), alias, suffix, deletedSuffix)
}

// parseSegmentName splits the name of one of a segment's files.
func parseSegmentName(name string) (base int64, suffix string, ok bool) {
	if len(name) <= baseDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:baseDigits], 10, 63)
	return int64(n), name[baseDigits:], err == nil
}
