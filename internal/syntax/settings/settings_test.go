package settings

import (
	"errors"
	"maps"
	"strings"
	"syscall"
	"testing"
)

func wantRefusal(t *testing.T, input string, err error, words string) {
	t.Helper()
	if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), words) {
		t.Errorf("%.60q gave %v, want EINVAL with %q", input, err, words)
	}
}

func TestDefaults(t *testing.T) {
	const want = `cleanup.policy=delete
compression.gzip.level=-1
compression.lz4.level=9
compression.type=producer
compression.zstd.level=3
delete.retention.ms=86400000
file.delete.delay.ms=60000
flush.messages=9223372036854775807
flush.ms=1000
index.interval.bytes=4096
max.compaction.lag.ms=9223372036854775807
max.decompressed.message.bytes=2147483639
max.message.bytes=1048588
message.timestamp.after.max.ms=3600000
message.timestamp.before.max.ms=9223372036854775807
message.timestamp.type=CreateTime
min.cleanable.dirty.ratio=0.5
min.compaction.lag.ms=0
retention.bytes=-1
retention.ms=604800000
segment.bytes=1073741824
segment.index.bytes=10485760
segment.ms=604800000
`
	if got := string(Format(Resolve().Map())); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestPrintedSettingsComeBack(t *testing.T) {
	distinct := Settings{2001, 2002, 2003, 2004, 2005, 2006, 2007, 2008, 2009, 2010, 2011, 2012, 2013, 2014, 1e-7, "lz4", true, false, true, true, 2015, 2016, 4, 5, -6, nil}
	for _, want := range []Settings{Resolve(map[string]string{"segment.bytes": "1GiB"}), distinct} {
		var e Edit
		if err := e.Write(Format(want.Map())); err != nil {
			t.Fatal(err)
		}
		changes, err := e.Changes()
		if got := Resolve(changes); err != nil || got != want || !maps.Equal(changes, want.Map()) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestLaterLayersWin(t *testing.T) {
	want := Resolve()
	want.FlushMs, want.SegmentMs, want.RetentionMs = 2, 3, 4
	got := Resolve(
		map[string]string{"flush.ms": "1", "segment.ms": "3", "retention.ms": "4"},
		nil,
		map[string]string{"flush.ms": "2", "segment.ms": "", "retention.ms": "junk", "cleanup.policy": "", "unknown": "1"})
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// parseOne returns the change that one line of a config makes.
func parseOne(text string) (key, value string, err error) {
	all := Assignments{}
	err = all.Add(text)
	for key, value := range all.Changes() {
		return key, value, err
	}
	return "", "", err
}

func TestParse(t *testing.T) {
	for assignment, want := range map[string]string{
		" retention.ms = 7d ":            "retention.ms=604800000",
		"RETENTION.MS=1d":                "retention.ms=86400000",
		`retention.ms="1d"`:              "retention.ms=86400000",
		"cleanup.policy='Compact'":       "cleanup.policy=compact",
		"log.retention.hours=168":        "retention.ms=604800000",
		"log.retention.minutes=-1":       "retention.ms=-1",
		"log.roll.hours=":                "segment.ms=",
		"message.max.bytes=2MiB":         "max.message.bytes=2097152",
		"retention.ms=-1":                "retention.ms=-1",
		"retention.ms= ":                 "retention.ms=",
		"segment.bytes=1KiB":             "segment.bytes=1024",
		"segment.bytes=2147483647":       "segment.bytes=2147483647",
		"segment.index.bytes=024":        "segment.index.bytes=24",
		"max.message.bytes=64MiB":        "max.message.bytes=67108864",
		"flush.ms=0":                     "flush.ms=0",
		"cleanup.policy=delete, compact": "cleanup.policy=delete,compact",
		"min.cleanable.dirty.ratio=.10":  "min.cleanable.dirty.ratio=0.1",
		"min.cleanable.dirty.ratio=-0":   "min.cleanable.dirty.ratio=0",
	} {
		if key, value, err := parseOne(assignment); err != nil || key+"="+value != want {
			t.Errorf("%q gave %s=%s, %v; want %s", assignment, key, value, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for assignment, words := range map[string]string{
		"retention.ms":                   "KEY=VALUE",
		"retension.ms=1":                 "did you mean retention.ms?",
		"RETENTION_BYTES=":               "did you mean retention.bytes?",
		"log.retention.hour=1":           "did you mean log.retention.hours?",
		"log.retention.hours=1d":         "it takes a whole number",
		`retention.ms="1d`:               "it takes milliseconds",
		"=1":                             "the settings are cleanup.policy, ",
		"retention.ms=abc":               `retention.ms to "abc": it takes milliseconds`,
		"retention.ms=-2":                "-1 means no limit",
		"retention.ms=1MiB":              "such as 7d",
		"retention.ms=999999999999d":     "to 9223372036854775807",
		"segment.bytes=13":               "from 14 to 2147483647",
		"segment.bytes=2GiB":             "from 14 to 2147483647",
		"segment.index.bytes=3":          "from 4 ",
		"segment.ms=0":                   "from 1 ",
		"max.message.bytes=2GiB":         "to 2147483647",
		"compression.gzip.level=0":       "except 0",
		"remote.storage.enable=true":     "no tiered storage",
		"cleanup.policy=[]":              "set retention.ms=-1",
		"num.partitions=0":               "from 1 to 10000",
		"flush.messages=0":               "from 1 ",
		"flush.messages=1s":              "whole number",
		"min.cleanable.dirty.ratio=NaN":  "from 0 to 1",
		"min.cleanable.dirty.ratio=1.01": "from 0 to 1",
		"compression.type=xz":            "zstd",
		"cleanup.policy=compact,":        "compact,delete",
	} {
		_, _, err := parseOne(assignment)
		wantRefusal(t, assignment, err, words)
	}
}

func TestEveryBrokerNameIsForASetting(t *testing.T) {
	for name, meant := range brokerNames {
		if key, _, err := parseOne(name + "="); err != nil || key != meant.key {
			t.Errorf("%s gave %s, %v", name, key, err)
		}
	}
}
