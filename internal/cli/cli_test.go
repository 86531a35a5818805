package cli

import (
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestFlagsMoveAheadOfArguments(t *testing.T) {
	app := &cli.App{Commands: commands(nil)}
	for line, want := range map[string]string{
		"mount m --data d -f":   "mount --data d -f -- m",
		"mount -f m --set=a=b":  "mount -f --set=a=b -- m",
		"mount --data -- m":     "mount --data -- -- m",
		"mount m -f -- -x --y":  "mount -f -- m -x --y",
		"mount m --data":        "mount --data",
		"mount m -f --help":     "mount --help",
		"umount m --force":      "umount --force -- m",
		"unknown m --something": "unknown m --something",
	} {
		got := flagsFirst(app, strings.Fields("topicfs "+line))
		if strings.Join(got[1:], " ") != want {
			t.Errorf("%q became %q, want %q", line, got[1:], want)
		}
	}
}
