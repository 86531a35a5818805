package cli

import (
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

var (
	// remoteName matches what scp, rsync and browsers take for another machine: a colon before any
	// slash. It matches a Windows share too.
	remoteName = regexp.MustCompile(`^([^/]*:|\\\\)`)
	// datedName matches a name such as backup-2026-12-25T10:00, whose first colon is in a time of day.
	datedName = regexp.MustCompile(`^[^/:]*\d{4}-?\d\d-?\d\d[T _-]\d\d:\d\d`)
)

// directoryToMake resolves the path of a directory that the command makes if it is missing. It refuses
// names that stand for something else in other programs, or a backup that was meant for another machine
// would stay on this one unnoticed. role is the argument's name in the help text.
func directoryToMake(c *cli.Context, role, path string) (string, error) {
	var problem string
	switch {
	case path == "-":
		problem = "must be a directory, not a stream"
	case strings.HasPrefix(path, "~"):
		problem = "begins with a ~ that the shell did not expand, so spell out the home directory"
	case remoteName.MatchString(path) && !datedName.MatchString(path):
		problem = "looks remote, and topicfs uses only this machine's directories"
	default:
		return daemon.Resolve(path)
	}
	return "", usagef(c, "%s %q %s; for a local directory of that name, write ./%s", role, path, problem, path)
}
