// Package settings parses, checks and prints a topic's settings, which have
// Kafka's names and meanings. It also parses the sizes and lengths of time that settings and flags take.
package settings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/xrash/smetrics"

	"topicfs/internal/sys/fault"
)

// Settings are the values in force for a topic. "No limit" is math.MaxInt64,
// except in RetentionMs and RetentionBytes, where it is -1.
type Settings struct {
	SegmentBytes           int64
	SegmentMs              int64
	SegmentIndexBytes      int64
	IndexIntervalBytes     int64
	MaxMessageBytes        int64
	FlushMs                int64
	FlushMessages          int64
	TimestampAfterMaxMs    int64
	RetentionMs            int64
	RetentionBytes         int64
	FileDeleteDelayMs      int64
	DeleteRetentionMs      int64
	MinCompactionLagMs     int64
	MaxCompactionLagMs     int64
	MinCleanableDirtyRatio float64
	Compression            string
	Compact, Delete        bool // cleanup.policy
	// OwnSegmentBytes means that segment.bytes was set. Otherwise it follows from the limits in force.
	OwnSegmentBytes bool

	LogAppendTime        bool // message.timestamp.type
	TimestampBeforeMaxMs int64
	GzipLevel            int64 // -1 is gzip's own default
	LZ4Level             int64
	ZstdLevel            int64
}

// FitSegments keeps segments to about size, unless segment.bytes was set.
func (s *Settings) FitSegments(size int64) {
	const smallest = 4 << 10 // That is one block of the disk.
	if !s.OwnSegmentBytes {
		s.SegmentBytes = min(s.SegmentBytes, max(size, smallest))
	}
}

// Check returns value as `config` prints it, or fails with EINVAL. An empty
// value stays empty, and means the default.
func Check(key, value string) (canonical string, err error) {
	value = strings.TrimSpace(value)
	setting, known := table[key]
	if !known {
		return "", fault.New(syscall.EINVAL, "cannot set %.80q to %.80q: no such setting; %s", key, value, suggest(key))
	}
	if value == "" {
		return "", nil
	}
	var s Settings
	if !setting.set(&s, value) {
		return "", fault.New(syscall.EINVAL, "cannot set %s to %.80q: it takes %s", key, value, setting.accepts)
	}
	return setting.get(&s), nil
}

func suggest(unknown string) string {
	const longest = 80 // This bounds the cost of comparing.
	unknown = strings.ToLower(unknown[:min(len(unknown), longest)])
	distance := func(key string) int { return smetrics.WagnerFischer(unknown, key, 1, 1, 1) }
	nearest := slices.MinFunc(spellings, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= max(len(nearest), len(unknown))/2 {
		return "did you mean " + nearest + "?"
	}
	return "the settings are " + strings.Join(keys, ", ")
}

// Resolve returns the defaults, overridden by each layer in turn. It skips empty values, and whatever
// Check would refuse.
func Resolve(layers ...map[string]string) Settings {
	s := defaults
	for _, layer := range layers {
		for key, value := range layer {
			setting, known := table[key]
			if !known {
				continue
			}
			accepted := setting.set(&s, strings.TrimSpace(value))
			if accepted && key == "segment.bytes" {
				s.OwnSegmentBytes = true
			}
		}
	}
	if s.Delete && s.RetentionBytes >= 0 {
		// Retention deletes only whole segments, so they must be small beside the limit.
		s.FitSegments(s.RetentionBytes / 8)
	}
	return s
}

// ResolveNearest is Resolve for a broker's settings. A number that is out of our range counts as the nearest in it.
func ResolveNearest(values map[string]string) Settings {
	nearest := maps.Clone(values)
	for key, value := range values {
		if n, err := strconv.ParseInt(value, 10, 64); err == nil && table[key].most > 0 {
			nearest[key] = strconv.FormatInt(min(max(n, table[key].least), table[key].most), 10)
		}
	}
	return Resolve(nearest)
}

// Map returns every setting in canonical form.
func (s Settings) Map() map[string]string {
	values := make(map[string]string, len(table))
	for key, setting := range table {
		values[key] = setting.get(&s)
	}
	return values
}

// Format prints values as key=value lines, sorted by key.
func Format(values map[string]string) []byte {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(values)) {
		text = fmt.Appendf(text, "%s=%s\n", key, values[key])
	}
	return text
}
