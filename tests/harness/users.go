package harness

import (
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// The users of these tests, as setpriv's flags. Group 2000 is the readers'.
const (
	LogOwner  = "--reuid 1001 --regid 1001 --clear-groups"
	LogReader = "--reuid 1002 --regid 1002 --groups 2000"
	Stranger  = "--reuid 1003 --regid 1003 --clear-groups"
)

// OpenToOthers makes a mounted site that other users can reach. Its t/0 has the record "secret" and the cursor c.
func OpenToOthers(t *testing.T) *Site {
	NeedRoot(t)
	testenv.Tool(t, "setpriv")
	s := Mounted(t, "--allow-other")
	s.Sh(`chmod 755 . ..; echo secret >> "$P/log"; touch "$P/cursors/c"`)
	return s
}

// WantAllowed checks that each script succeeds when the user runs it in the site's partition.
func (s *Site) WantAllowed(user string, scripts ...string) {
	s.T.Helper()
	for _, script := range scripts {
		s.Sh(`cd "$P"; setpriv `+user+` bash -euc "$1"`, script)
	}
}

// WantDenied checks that each script fails for lack of permission when the user runs it in the site's partition.
func (s *Site) WantDenied(user string, scripts ...string) {
	s.T.Helper()
	for _, script := range scripts {
		output, err := s.Command(`cd "$P"; setpriv `+user+` bash -euc "$1"`, script).CombinedOutput()
		if text := strings.ToLower(string(output)); err == nil || !strings.Contains(text, "permission denied") && !strings.Contains(text, "not permitted") {
			s.T.Errorf("%s, with %s: %v, and printed %q", script, user, err, output)
		}
	}
}
