package tools

import (
	"os"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func importRecipe(s *Site) string {
	return "export TZ=EST5\n" + strings.ReplaceAll(s.Recipe("Importing old logs", 1)[0], "/var/log/app", s.Dir)
}

func TestImportRecipeKeepsEveryLineWithItsTime(t *testing.T) {
	testenv.Tool(t, "python3")
	t.Parallel()
	s := Mounted(t, "--set", "retention.ms=1", "--set", "retention.bytes=1", "--set", "cleanup.policy=compact",
		"--set", "message.timestamp.type=LogAppendTime", "--set", "message.timestamp.before.max.ms=1d")
	var wantLog, wantTimes string
	for _, file := range []struct{ name, modified, text, times string }{
		{"app.log.10.gz", "2020-03-02", "banner\n2020-03-01 10:00:00,250 ERROR \xff\x00\r\nTraceback\n\n",
			strings.Repeat("2020-03-01T15:00:00.250Z ", 4)},
		{"app.log.9.gz", "2021-01-02", "Dec 31 18:00:00 host a\nJan  1 01:00:00 host b\n",
			"2020-12-31T23:00:00.000Z 2021-01-01T06:00:00.000Z "},
		{"app.log.3", "2021-02-01", "", ""},
		{"app.log.2", "2021-06-01", "no time, and no newline",
			"2021-06-01T00:00:00.000Z "},
		{"app.log.1", "2022-02-01", `::1 - - [05/Jan/2022:10:00:00 +0200] "GET /"` + "\n2022/01/06 10:00:00 Zebra\n" + strings.Repeat("x", 1100_000) + "\n",
			"2022-01-05T08:00:00.000Z 2022-01-06T15:00:00.000Z 2022-01-06T15:00:00.000Z "},
		{"app.log", "2023-02-01", `{"t":"2023-01-01T10:00:00.123456789Z"}` + "\ndue 2999-01-01 10:00:00\n0000-00-00 00:00:00\n",
			strings.Repeat("2023-01-01T10:00:00.123Z ", 3)},
	} {
		Check(t, os.WriteFile(s.Dir+"/text", []byte(file.text), 0o644))
		s.Sh(`case $1 in *.gz) gzip;; *) cat;; esac < text > "$1"; touch -d "$2 UTC" "$1"`, file.name, file.modified)
		for line := range strings.Lines(file.text) {
			wantLog += strings.TrimSuffix(line, "\n") + "\n"
		}
		wantTimes += file.times
	}
	if output := s.Sh(importRecipe(s)); !strings.HasSuffix(output, "/app.log: 3 lines, 2 with no time\nevery line is stored\n") {
		t.Errorf("the recipe printed %q", output)
	}
	s.WantFailure(importRecipe(s), 1, "File exists")
	s.Sh(`printf 'roll\nclean\n' > "$MNT/app/0/ctl"`)
	WantFile(t, s.Mnt+"/app/0/log", wantLog)
	s.WantOutput(`cut -f 1 "$MNT/app/0/log.stamped" | tr '\n' ' '`, wantTimes)
}

func TestImportRecipeFailsOnAFileThatIsCutShort(t *testing.T) {
	testenv.Tool(t, "python3")
	t.Parallel()
	s := Mounted(t)
	s.Sh(`seq -f '2020-03-01 10:00:00 %g' 1000 | gzip | head -c 1000 > app.log.1.gz; echo new > app.log`)
	if output := s.WantFailure(importRecipe(s), 1, "Compressed file ended"); strings.Contains(output, "every line") {
		t.Errorf("the recipe printed %q", output)
	}
}
