package topics

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestFirstPartitionHasTheTopicsRights(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT"; chmod 1777 .; mkdir roots shared; mkdir -m 700 private; chgrp 2000 shared; chmod 770 shared`)
	s.WantAllowed(LogOwner, `cd "$MNT"; umask 027; mkdir own filled; echo one >> own/log; echo two >> own/0/log; touch own/0/cursors/c`)
	s.WantDenied(Stranger, `echo x >> "$MNT/roots/log"`, `echo x >> "$MNT/shared/log"`, `cat "$MNT/own/0/log"`)
	s.WantOutput(`ls "$MNT/roots"`, "config\n")
	s.WantAllowed(LogReader, `echo x >> "$MNT/shared/log"`)
	s.Sh(`cd "$MNT"; for topic in roots private filled; do echo x >> $topic/log; done`)
	s.WantOutput(`cd "$MNT"; for topic in own filled shared private; do echo $topic $(stat -c '%u:%g %a' $topic/0 $topic/0/log); done`,
		"own 1001:1001 750 1001:1001 640\nfilled 1001:1001 750 1001:1001 640\nshared 0:2000 770 0:2000 660\nprivate 0:0 700 0:0 600\n")
	s.WantOutput(`cd "$MNT"; stat -c '%u:%g %a' roots/0 roots/0/log`, s.Sh(`stat -c '%u:%g %a' "$P" "$P/log"`))
}
