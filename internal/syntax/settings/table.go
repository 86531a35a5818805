package settings

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	noLimit = math.MaxInt64
	second  = 1000
	minute  = 60 * second
	hour    = 60 * minute
	day     = 24 * hour
	week    = 7 * day
)

var defaults = Settings{
	SegmentBytes:           1 << 30,
	SegmentMs:              7 * day,
	SegmentIndexBytes:      10 << 20,
	IndexIntervalBytes:     4096,
	MaxMessageBytes:        1048588,
	FlushMs:                second,
	FlushMessages:          noLimit,
	TimestampAfterMaxMs:    hour,
	RetentionMs:            7 * day,
	RetentionBytes:         -1,
	FileDeleteDelayMs:      60 * second,
	DeleteRetentionMs:      day,
	MaxCompactionLagMs:     noLimit,
	MinCleanableDirtyRatio: 0.5,
	Compression:            "producer",
	Delete:                 true,
	TimestampBeforeMaxMs:   noLimit,
	GzipLevel:              -1,
	LZ4Level:               9,
	ZstdLevel:              3,
}

type setting struct {
	accepts string                       // describes the valid values, for messages
	set     func(*Settings, string) bool // changes nothing if it refuses
	get     func(*Settings) string

	least, most int64 // the bounds, if the setting is a whole number
}

var table = map[string]setting{
	"segment.bytes":                  size.between(1024, math.MaxInt32, func(s *Settings) *int64 { return &s.SegmentBytes }),
	"segment.ms":                     span.between(1, noLimit, func(s *Settings) *int64 { return &s.SegmentMs }),
	"segment.index.bytes":            size.between(24, math.MaxInt32, func(s *Settings) *int64 { return &s.SegmentIndexBytes }),
	"index.interval.bytes":           size.between(0, math.MaxInt32, func(s *Settings) *int64 { return &s.IndexIntervalBytes }),
	"max.message.bytes":              size.between(0, 64<<20, func(s *Settings) *int64 { return &s.MaxMessageBytes }),
	"flush.ms":                       span.between(0, noLimit, func(s *Settings) *int64 { return &s.FlushMs }),
	"flush.messages":                 count.between(1, noLimit, func(s *Settings) *int64 { return &s.FlushMessages }),
	"message.timestamp.after.max.ms": span.between(0, noLimit, func(s *Settings) *int64 { return &s.TimestampAfterMaxMs }),
	"retention.ms":                   span.between(-1, noLimit, func(s *Settings) *int64 { return &s.RetentionMs }),
	"retention.bytes":                size.between(-1, noLimit, func(s *Settings) *int64 { return &s.RetentionBytes }),
	"file.delete.delay.ms":           span.between(0, noLimit, func(s *Settings) *int64 { return &s.FileDeleteDelayMs }),
	"delete.retention.ms":            span.between(0, noLimit, func(s *Settings) *int64 { return &s.DeleteRetentionMs }),
	"min.compaction.lag.ms":          span.between(0, noLimit, func(s *Settings) *int64 { return &s.MinCompactionLagMs }),
	"max.compaction.lag.ms":          span.between(1, noLimit, func(s *Settings) *int64 { return &s.MaxCompactionLagMs }),
	"min.cleanable.dirty.ratio":      {accepts: "a number from 0 to 1", set: setRatio, get: getRatio},
	"compression.type":               {accepts: "one of " + strings.Join(compressions, ", "), set: setCompression, get: getCompression},
	"cleanup.policy":                 {accepts: `"delete", "compact" or "compact,delete"`, set: setPolicy, get: getPolicy},

	"message.timestamp.type":          {accepts: "CreateTime or LogAppendTime", set: setTimestampType, get: getTimestampType},
	"message.timestamp.before.max.ms": span.between(0, noLimit, func(s *Settings) *int64 { return &s.TimestampBeforeMaxMs }),
	"compression.gzip.level":          {accepts: "a whole number from 1 to 9, or -1", set: setGzipLevel, get: getGzipLevel},
	"compression.lz4.level":           count.between(1, 17, func(s *Settings) *int64 { return &s.LZ4Level }),
	"compression.zstd.level":          count.between(-131072, 22, func(s *Settings) *int64 { return &s.ZstdLevel }),
}

var (
	keys = slices.Sorted(maps.Keys(table))
	// spellings is every name that a setting goes by.
	spellings = slices.Concat(keys, slices.Sorted(maps.Keys(brokerNames)))
)

// quantity is a kind of whole number.
type quantity struct {
	what      string
	withUnits func(string) (int64, bool) // nil if it has none
}

var (
	size  = quantity{"bytes, or a size such as 64MiB (units: KiB, MiB, GiB, TiB)", ParseBytes}
	span  = quantity{"milliseconds, or a time such as 7d or 2h30m (units: ms, s, m, h, d, w)", ParseMillis}
	count = quantity{what: "a whole number"}
)

func (q quantity) parse(value string) (int64, bool) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil && q.withUnits != nil {
		return q.withUnits(value)
	}
	return n, err == nil
}

func (q quantity) between(least, most int64, field func(*Settings) *int64) setting {
	accepts := fmt.Sprintf("%s, from %d to %d", q.what, least, most)
	if least == -1 {
		accepts += "; -1 means no limit"
	}
	return setting{
		accepts: accepts, least: least, most: most,
		get: func(s *Settings) string { return strconv.FormatInt(*field(s), 10) },
		set: func(s *Settings, value string) bool {
			n, ok := q.parse(value)
			if !ok || n < least || n > most {
				return false
			}
			*field(s) = n
			return true
		},
	}
}

func setRatio(s *Settings, value string) bool {
	ratio, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsNaN(ratio) || ratio < 0 || ratio > 1 {
		return false
	}
	s.MinCleanableDirtyRatio = math.Abs(ratio) // Otherwise -0 would be printed with its sign.
	return true
}

func getRatio(s *Settings) string { return strconv.FormatFloat(s.MinCleanableDirtyRatio, 'f', -1, 64) }

var compressions = []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"}

func setCompression(s *Settings, value string) bool {
	value = strings.ToLower(value)
	if !slices.Contains(compressions, value) {
		return false
	}
	s.Compression = value
	return true
}

func getCompression(s *Settings) string { return s.Compression }

func setPolicy(s *Settings, value string) bool {
	var compacts, deletes bool
	for policy := range strings.SplitSeq(strings.ToLower(value), ",") {
		switch strings.TrimSpace(policy) {
		case "compact":
			compacts = true
		case "delete":
			deletes = true
		default:
			return false
		}
	}
	s.Compact, s.Delete = compacts, deletes
	return true
}

func getPolicy(s *Settings) string {
	switch {
	case s.Compact && s.Delete:
		return "compact,delete"
	case s.Compact:
		return "compact"
	}
	return "delete"
}

func setTimestampType(s *Settings, value string) bool {
	isAppendTime := strings.EqualFold(value, "LogAppendTime")
	if !isAppendTime && !strings.EqualFold(value, "CreateTime") {
		return false
	}
	s.LogAppendTime = isAppendTime
	return true
}

func getTimestampType(s *Settings) string {
	if s.LogAppendTime {
		return "LogAppendTime"
	}
	return "CreateTime"
}

func setGzipLevel(s *Settings, value string) bool {
	level, ok := count.parse(value)
	if !ok || level < -1 || level == 0 || level > 9 {
		return false
	}
	s.GzipLevel = level
	return true
}

func getGzipLevel(s *Settings) string { return strconv.FormatInt(s.GzipLevel, 10) }
