package settings

import (
	"slices"
	"strings"
	"testing"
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
		"retention.ms 7d":           `has no "="`,
		"hello":                     `has no "="`,
		"nosuch=":                   "no such setting",
		"\xff\xfef\x00":             "UTF-16",
		"\xfe\xff":                  "UTF-16",
		"#\x00\n\x00":               "UTF-16",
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

func TestLinesEndedByCRAloneAreRefused(t *testing.T) {
	var e Edit
	if err := e.Write([]byte("# note\rretention.ms=1\r")); err == nil || !strings.Contains(err.Error(), "CR alone") {
		t.Errorf("got %v, want a refusal that names CR", err)
	}
}
