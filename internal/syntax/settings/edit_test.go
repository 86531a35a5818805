package settings

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func writeAll(t *testing.T, e *Edit, writes ...string) {
	t.Helper()
	for _, text := range writes {
		if err := e.Write([]byte(text)); err != nil {
			t.Fatalf("writing %.60q: %v", text, err)
		}
	}
}

func wantChanges(t *testing.T, e *Edit, want string) {
	t.Helper()
	if got, err := e.Changes(); err != nil || string(Format(got)) != want {
		t.Errorf("got %v, %v; want %q", got, err, want)
	}
}

func TestEdit(t *testing.T) {
	const messy = "\uFEFF# a=b\r\n\r\n flush.ms = 2s # soon\r\n\tsegment.ms=\r\nsegment.bytes=64MiB"
	const tidy = "flush.ms=2000\nsegment.bytes=67108864\nsegment.ms=\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(messy)
	if err != nil {
		t.Fatal(err)
	}
	var bytewise []string
	for b := range slices.Chunk([]byte(messy), 1) {
		bytewise = append(bytewise, string(b))
	}
	for name, c := range map[string]struct {
		writes []string
		want   string
	}{
		"nothing":                   {[]string{""}, ""},
		"messy":                     {[]string{messy}, tidy},
		"UTF-16":                    {[]string{utf16[:5], utf16[5:]}, tidy},
		"a byte at a time":          {bytewise, tidy},
		"the last wins":             {[]string{"flush.ms=1\n", "flush.ms=2\n"}, "flush.ms=2\n"},
		"the finer unit wins":       {[]string{"log.retention.ms=-1\nlog.retention.hours=1\nlog.roll.hours=1\nlog.roll.ms=5"}, "retention.ms=-1\nsegment.ms=5\n"},
		"a broker's name in pieces": {[]string{"LOG.ret", "ention.hours=2\n"}, "retention.ms=7200000\n"},
		"in pieces":                 {[]string{"\xef\xbb", "\xbf flu", "sh.ms ", "= ", "12", "34\r", "\n# n", "ote"}, "flush.ms=1234\n"},
		"cut by a buffer":           {[]string{strings.Repeat("\n", 497) + "segment.bytes=6", "4MiB\n"}, "segment.bytes=67108864\n"},
		"64 KiB":                    {[]string{strings.Repeat("\n", 64<<10)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var e Edit
			writeAll(t, &e, c.writes...)
			wantChanges(t, &e, c.want)
		})
	}
}

func TestEditRefusalsStick(t *testing.T) {
	for text, words := range map[string]string{
		"retention.ms=abc":          "line 2: cannot set retention.ms",
		"\n\nretention.ms=abc\n":    "line 4: ",
		"retention.ms\n":            "line 2: ",
		"retention.ms=7years":       "line 2: cannot set retention.ms",
		"segment.bytes=4G":          "line 2: cannot set segment.bytes",
		"segment.bytes=1 # a":       "line 2: cannot set segment.bytes",
		"cleanup.policy=compacted":  "line 2: cannot set cleanup.policy",
		"retention.ms 7d":           `has no "="`,
		"hello":                     `has no "="`,
		"nosuch=":                   "no such setting",
		"\uFEFFflush.ms=1":          `line 2: cannot set "\ufeffflush.ms"`,
		"#\x00\n\x00":               `line 3: "\x00" has no "="`,
		strings.Repeat("#", 64<<10): "line 2: over 64 KiB",
	} {
		var e Edit
		writeAll(t, &e, "flush.ms=1\n")
		wantRefusal(t, text, e.Write([]byte(text)), words)
		wantRefusal(t, text, e.Write([]byte("\nflush.ms=2\n")), words)
		_, err := e.Changes()
		wantRefusal(t, text, err, words)
	}
}

func TestChangesLeavesTheLastLineOpen(t *testing.T) {
	var e Edit
	writeAll(t, &e, "flush.ms")
	_, err := e.Changes()
	wantRefusal(t, "flush.ms", err, "line 1: ")
	writeAll(t, &e, "=1")
	wantChanges(t, &e, "flush.ms=1\n")
	wantChanges(t, &e, "flush.ms=1\n")
	writeAll(t, &e, "0s\n")
	wantChanges(t, &e, "flush.ms=10000\n")
}

func TestLinesMayEndInAnyWay(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		var e Edit
		writeAll(t, &e, "# note"+end+"retention.ms=1"+end)
		wantChanges(t, &e, "retention.ms=1\n")
		wantRefusal(t, end, e.Write([]byte("hello"+end)), "line 3: ")
	}
}

func TestLineMayBeCutAnywhere(t *testing.T) {
	for _, line := range []string{
		"segment.bytes=64MiB", "segment.bytes = 1024", "segment.bytes=0.001 GB", "segment.bytes=1.5k", "segment.bytes=2GB", "segment.index.bytes=24b",
		"retention.ms=-1", "retention.ms=+5", "retention.ms=2h30m", "retention.ms=1d 12h # a day=and a half", "segment.ms=0.5s", "segment.ms=0d1ms",
		"retention.ms=2 weeks 7days 3hrs 1 minute 5secs",
		`retention.ms="7 d"`, "retention.bytes='-1'", `flush.ms=""`, "flush.messages=010", "LOG.RETENTION.HOURS = -1", "\uFEFF\tlog.roll.hours=12",
		"min.cleanable.dirty.ratio=.25", "min.cleanable.dirty.ratio=5e-1", "min.cleanable.dirty.ratio=1.0", "compression.type=Uncompressed",
		"compression.type=lz4", "cleanup.policy=compact", "cleanup.policy=Delete , compact", `cleanup.policy="compact,delete"`,
		"cleanup.policy=[]", "preallocate=true", "message.timestamp.type=LogAppendTime", "compression.gzip.level=-1", "message.format.version=2.8.1-IV1",
		"leader.replication.throttled.replicas=0:1, 12:1", "local.retention.ms=-2",
	} {
		var whole Edit
		writeAll(t, &whole, line+"\n")
		want, _ := whole.Changes()
		for cut := range len(line) {
			var e Edit
			writeAll(t, &e, line[:cut], line[cut:])
			wantChanges(t, &e, string(Format(want)))
		}
	}
}

func TestClustersOwnSettingMayComeInPieces(t *testing.T) {
	e := Edit{Shown: "a=1\nb=2\npreallocate=false\n", Check: func(key, value string) (string, error) {
		if key == "preallocate" && value == "true" {
			return value, nil
		}
		return Check(key, value)
	}}
	writeAll(t, &e, "preall", "ocate=tr", "ue\n")
	wantChanges(t, &e, "preallocate=true\n")
}

func TestWritingBackChangesOnlyTheEditedLines(t *testing.T) {
	const shown = "cleanup.policy=delete\nflush.ms=1000\nretention.bytes=-1\nretention.ms=604800000\nsegment.ms=604800000\n"
	edited := func(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(shown) }
	for name, c := range map[string]struct{ text, want string }{
		"unchanged":               {shown, ""},
		"one line":                {edited("=1000", "=5s"), "flush.ms=5000\n"},
		"most lines":              {edited("=1000", "=1", "=-1", "=2", "delete", "compact"), "cleanup.policy=compact\nflush.ms=1\nretention.bytes=2\n"},
		"a line taken out":        {edited("=1000", "=5", "retention.bytes=-1\n", ""), "flush.ms=5\n"},
		"a line emptied":          {edited("=1000", "="), "flush.ms=\n"},
		"a line added above":      {"retention.ms=1\n" + shown, "retention.ms=1\n"},
		"a broker's name added":   {shown + "log.retention.hours=1\n", "retention.ms=3600000\n"},
		"laid out anew":           {"\uFEFF" + edited("=", " = ", "\n", " # note\r\n"), ""},
		"a default spelled anew":  {edited("=1000", "=1s"), "flush.ms=1000\n"},
		"a default alone":         {"flush.ms=1000\n", "flush.ms=1000\n"},
		"a default beside others": {"flush.ms=1000\nretention.bytes=-1\nsegment.ms=1\n", "flush.ms=1000\nretention.bytes=-1\nsegment.ms=1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			e := Edit{Shown: shown}
			writeAll(t, &e, c.text)
			wantChanges(t, &e, c.want)
		})
	}
}
