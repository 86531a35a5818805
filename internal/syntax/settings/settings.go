// Package settings parses, checks and prints a topic's settings, which have
// Kafka's names and meanings. It also parses the sizes and lengths of time that settings and flags take.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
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
	MaxDecompressedBytes int64
	GzipLevel            int64 // -1 is gzip's own default
	LZ4Level             int64
	ZstdLevel            int64

	MultilineStart *regexp.Regexp // nil if each line is a record
}

// FitSegments keeps segments to about size, unless segment.bytes was set.
func (s *Settings) FitSegments(size int64) {
	const smallest = 4 << 10 // That is one block of the disk.
	if !s.OwnSegmentBytes {
		s.SegmentBytes = min(s.SegmentBytes, max(size, smallest))
	}
}

// maxValueLength lets a config file with every list in it be written back.
const maxValueLength = 8 << 10

// Check returns the value of a topic's setting as `config` prints it, or fails with EINVAL. An empty
// value stays empty, and means the default.
func Check(key, value string) (canonical string, err error) {
	if table[key].isStoreWide {
		return "", fault.New(syscall.EINVAL, "%s is not a topic's setting, but the whole store's; give it to --set", key)
	}
	return checkPossible(key, value)
}

// CheckDefault is Check for the store's defaults.
func CheckDefault(key, value string) (canonical string, err error) {
	canonical, err = checkPossible(key, value)
	if key == "cleanup.policy" && canonical == EmptyList {
		// Release 2 would read this default as "delete", and so would delete from topics that set their own retention.
		return "", fault.New(syscall.EINVAL, "only a topic's own cleanup.policy can be empty; to keep everything by default, set retention.ms=-1")
	}
	return canonical, err
}

// checkPossible also refuses a value that would promise what topicfs does not do.
func checkPossible(key, value string) (canonical string, err error) {
	canonical, err = checkGrammar(key, value)
	if key == "remote.storage.enable" && canonical == "true" {
		return "", fault.New(syscall.EINVAL, "cannot set %s to true: topicfs has no tiered storage", key)
	}
	return canonical, err
}

func checkGrammar(key, value string) (canonical string, err error) {
	value = strings.TrimSpace(value)
	setting, known := table[key]
	if !known {
		return "", fault.New(syscall.EINVAL, "cannot set %.80q to %.80q: no such setting; %s", key, value, suggest(key))
	}
	if value == "" {
		return "", nil
	}
	if len(value) > maxValueLength {
		return "", fault.New(syscall.EINVAL, "cannot set %s: the value is over %d bytes long", key, maxValueLength)
	}
	canonical, ok := setting.parse(value)
	if !ok && setting.explain != nil {
		return "", fault.New(syscall.EINVAL, "cannot set %s to %.80q: %s; it takes %s", key, value, setting.explain(value), setting.accepts)
	}
	if !ok {
		return "", fault.New(syscall.EINVAL, "cannot set %s to %.80q: it takes %s", key, value, setting.accepts)
	}
	return canonical, nil
}

func suggest(unknown string) string {
	const longest = 80 // This bounds the cost of comparing.
	unknown = strings.ToLower(unknown[:min(len(unknown), longest)])
	distance := func(key string) int { return smetrics.WagnerFischer(unknown, key, 1, 1, 1) }
	nearest := slices.MinFunc(spellings, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= max(len(nearest), len(unknown))/2 {
		return "did you mean " + nearest + "?"
	}
	return "the settings are " + strings.Join(slices.Sorted(maps.Keys(defaults.Map())), ", ")
}

// merge returns the canonical value that each setting has in the last layer that sets it. It skips empty
// values, and those that do not parse.
func merge(layers []map[string]string) map[string]string {
	values := map[string]string{}
	for _, layer := range layers {
		for key, value := range layer {
			if setting, known := table[key]; known {
				if canonical, ok := setting.parse(strings.TrimSpace(value)); ok {
					values[key] = canonical
				}
			}
		}
	}
	return values
}

// Resolve returns the defaults, overridden by each layer in turn. It skips empty values, and those that do not parse.
func Resolve(layers ...map[string]string) Settings {
	values := merge(layers)
	if forTests := values["internal.segment.bytes"]; forTests != "" {
		values["segment.bytes"] = forTests
	}
	if difference := values["message.timestamp.difference.max.ms"]; difference != "" {
		for _, side := range []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms"} {
			values[side] = cmp.Or(values[side], difference)
		}
	}
	s := defaults
	for key, value := range values {
		if set := table[key].set; set != nil {
			set(&s, value)
		}
	}
	s.OwnSegmentBytes = values["segment.bytes"] != ""
	if !s.Compact && !s.Delete { // An empty policy keeps everything, even from the disk budget.
		s.RetentionMs = -1
		s.RetentionBytes = -1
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

// Map returns every setting of Kafka's that has a field, in canonical form.
func (s Settings) Map() map[string]string {
	values := make(map[string]string, len(table))
	for key, setting := range table {
		if setting.get != nil {
			values[key] = setting.get(&s)
		}
	}
	return values
}

// Shown returns the settings as `config` lists them. A value that a layer sets is shown as it was given, even
// if it acts as another. s must have been resolved from those layers.
func (s Settings) Shown(layers ...map[string]string) map[string]string {
	s.RetentionMs = defaults.RetentionMs // An empty policy overrides this, but does not change it.
	values := s.Map()
	for key, value := range merge(layers) {
		if !table[key].isStoreWide {
			values[key] = value
		}
	}
	return values
}

// ForRelease2 rewrites a topic's own settings with values that releases 1 and 2 take, and that act the same.
// Those releases put the default in place of any other value, and the default may delete records.
func ForRelease2(own map[string]string) map[string]string {
	older := maps.Clone(own)
	acting := Resolve(own)
	for _, key := range []string{"segment.bytes", "segment.index.bytes", "max.message.bytes", "retention.bytes"} {
		if own[key] != "" {
			older[key] = table[key].get(&acting)
		}
	}
	if !acting.Compact && !acting.Delete {
		maps.Copy(older, KeepEverything())
	}
	return older
}

// KeepEverything returns settings under which no release deletes a record.
func KeepEverything() map[string]string {
	return map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
}

// Format prints values as key=value lines, sorted by key.
func Format(values map[string]string) []byte {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(values)) {
		text = fmt.Appendf(text, "%s=%s\n", key, values[key])
	}
	return text
}
