package settings

import (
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

// These are the settings of the whole store. They can be among its defaults, but no topic has them.
const (
	NumPartitions    = "num.partitions"
	AutoCreateTopics = "auto.create.topics.enable"
)

// MultilineStart is the one setting that Kafka lacks. It acts on lines as they are written to a file, so it is
// never shown to Kafka's clients, or sent to a cluster.
const MultilineStart = "multiline.start"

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
	MaxDecompressedBytes:   2147483639,
	GzipLevel:              -1,
	LZ4Level:               9,
	ZstdLevel:              3,
}

type setting struct {
	grammar
	// set and get reach the setting's field, with a canonical value. They are nil if it has no field.
	// A setting with no get is shown only when it is set.
	set func(*Settings, string)
	get func(*Settings) string
	// fallback is the default of a setting that has no field. If it is empty, the setting is shown only when set.
	fallback    string
	isStoreWide bool
}

var table = map[string]setting{
	"segment.bytes":                   size.between(14, math.MaxInt32).clamped(1024, math.MaxInt32, func(s *Settings) *int64 { return &s.SegmentBytes }),
	"segment.ms":                      span.between(1, noLimit).in(func(s *Settings) *int64 { return &s.SegmentMs }),
	"segment.index.bytes":             size.between(4, math.MaxInt32).clamped(24, math.MaxInt32, func(s *Settings) *int64 { return &s.SegmentIndexBytes }),
	"index.interval.bytes":            size.between(0, math.MaxInt32).in(func(s *Settings) *int64 { return &s.IndexIntervalBytes }),
	"max.message.bytes":               size.between(0, math.MaxInt32).clamped(0, 64<<20, func(s *Settings) *int64 { return &s.MaxMessageBytes }),
	"max.decompressed.message.bytes":  size.between(1, defaults.MaxDecompressedBytes).in(func(s *Settings) *int64 { return &s.MaxDecompressedBytes }),
	"flush.ms":                        span.between(0, noLimit).in(func(s *Settings) *int64 { return &s.FlushMs }),
	"flush.messages":                  count.between(1, noLimit).in(func(s *Settings) *int64 { return &s.FlushMessages }),
	"message.timestamp.after.max.ms":  span.between(0, noLimit).in(func(s *Settings) *int64 { return &s.TimestampAfterMaxMs }),
	"message.timestamp.before.max.ms": span.between(0, noLimit).in(func(s *Settings) *int64 { return &s.TimestampBeforeMaxMs }),
	"retention.ms":                    span.between(-1, noLimit).noting("-1 means no limit").in(func(s *Settings) *int64 { return &s.RetentionMs }),
	"retention.bytes":                 size.between(math.MinInt64, noLimit).noting("-1 means no limit").clamped(-1, noLimit, func(s *Settings) *int64 { return &s.RetentionBytes }),
	"file.delete.delay.ms":            span.between(0, noLimit).in(func(s *Settings) *int64 { return &s.FileDeleteDelayMs }),
	"delete.retention.ms":             span.between(0, noLimit).in(func(s *Settings) *int64 { return &s.DeleteRetentionMs }),
	"min.compaction.lag.ms":           span.between(0, noLimit).in(func(s *Settings) *int64 { return &s.MinCompactionLagMs }),
	"max.compaction.lag.ms":           span.between(1, noLimit).in(func(s *Settings) *int64 { return &s.MaxCompactionLagMs }),
	"compression.gzip.level":          count.between(-1, 9).except("0").in(func(s *Settings) *int64 { return &s.GzipLevel }),
	"compression.lz4.level":           count.between(1, 17).in(func(s *Settings) *int64 { return &s.LZ4Level }),
	"compression.zstd.level":          count.between(-131072, 22).in(func(s *Settings) *int64 { return &s.ZstdLevel }),
	"min.cleanable.dirty.ratio":       {grammar: ratio, set: setRatio, get: getRatio},
	"compression.type":                {grammar: oneOf(String, compressions...), set: setCompression, get: getCompression},
	"cleanup.policy":                  {grammar: policies, set: setPolicy, get: getPolicy},
	"message.timestamp.type":          {grammar: oneOf(String, "CreateTime", "LogAppendTime"), set: setTimestampType, get: getTimestampType},

	MultilineStart: {grammar: pattern, set: setMultilineStart},

	// These act through other settings, in Resolve.
	"internal.segment.bytes":              {grammar: size.between(14, math.MaxInt32)},
	"message.timestamp.difference.max.ms": {grammar: span.between(0, noLimit)},

	// These are kept and shown, but have no effect. In Kafka too, min.insync.replicas has none on a topic with one replica.
	"min.insync.replicas":                     {grammar: count.between(1, math.MaxInt32), fallback: "1"},
	"unclean.leader.election.enable":          {grammar: boolean, fallback: "false"},
	"leader.replication.throttled.replicas":   {grammar: replicas, fallback: EmptyList},
	"follower.replication.throttled.replicas": {grammar: replicas, fallback: EmptyList},
	"segment.jitter.ms":                       {grammar: span.between(0, noLimit), fallback: "0"},
	"preallocate":                             {grammar: boolean, fallback: "false"},
	"errors.deadletterqueue.group.enable":     {grammar: boolean, fallback: "false"},
	"remote.storage.enable":                   {grammar: boolean, fallback: "false"},
	"remote.log.copy.disable":                 {grammar: boolean, fallback: "false"},
	"remote.log.delete.on.disable":            {grammar: boolean, fallback: "false"},
	"remote.copy.lag.ms":                      {grammar: span.between(-1, noLimit), fallback: "0"},
	"remote.copy.lag.bytes":                   {grammar: size.between(-1, noLimit), fallback: "-1"},
	"local.retention.ms":                      {grammar: span.between(-2, noLimit), fallback: "-2"},
	"local.retention.bytes":                   {grammar: size.between(-2, noLimit), fallback: "-2"},

	// Kafka 4 has dropped these, but MirrorMaker brings them from older clusters.
	"message.format.version":        {grammar: formatVersion},
	"message.downconversion.enable": {grammar: boolean},

	NumPartitions:    {grammar: count.between(1, 10_000), fallback: "1", isStoreWide: true},
	AutoCreateTopics: {grammar: boolean, fallback: "true", isStoreWide: true},
}

var (
	keys = slices.Sorted(maps.Keys(table))
	// spellings is every name that a setting goes by.
	spellings = slices.Concat(keys, slices.Sorted(maps.Keys(brokerNames)))
)

// in makes a setting of a whole number that is held in a field.
func (g grammar) in(field func(*Settings) *int64) setting { return g.clamped(g.least, g.most, field) }

// clamped is for a setting of which Kafka takes values that the engine cannot work with. Those act as the nearest that it can.
func (g grammar) clamped(least, most int64, field func(*Settings) *int64) setting {
	return setting{
		grammar: g,
		get:     func(s *Settings) string { return strconv.FormatInt(*field(s), 10) },
		set: func(s *Settings, value string) {
			n, _ := strconv.ParseInt(value, 10, 64)
			*field(s) = min(max(n, least), most)
		},
	}
}

func (s setting) defaultValue() string {
	if s.get == nil {
		return s.fallback
	}
	return s.get(&defaults)
}

func setRatio(s *Settings, value string) { s.MinCleanableDirtyRatio, _ = strconv.ParseFloat(value, 64) }
func getRatio(s *Settings) string        { return formatRatio(s.MinCleanableDirtyRatio) }

func setCompression(s *Settings, value string) { s.Compression = value }
func getCompression(s *Settings) string        { return s.Compression }

func setPolicy(s *Settings, value string) {
	s.Compact = strings.Contains(value, "compact")
	s.Delete = strings.Contains(value, "delete")
}

func getPolicy(s *Settings) string {
	switch {
	case s.Compact && s.Delete:
		return "compact,delete"
	case s.Compact:
		return "compact"
	case s.Delete:
		return "delete"
	}
	return EmptyList
}

func setTimestampType(s *Settings, value string) { s.LogAppendTime = value == "LogAppendTime" }

func getTimestampType(s *Settings) string {
	if s.LogAppendTime {
		return "LogAppendTime"
	}
	return "CreateTime"
}
