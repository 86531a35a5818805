package service

import (
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestNoexecIsHonoured(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "mount.fuse3")
	s := Mounted(t)
	s.Sh(`printf '%s\n' '#!/bin/sh' 'echo ran' >> $P/log; chmod +x $P/log`)
	s.Unmount()
	// The helper looks for the binary in the standard places, so a namespace puts it in one.
	const script = `
mount --bind "$(dirname "$(command -v topicfs)")" /usr/local/sbin
trap 'topicfs unmount --force "$MNT" 2> /dev/null || true' EXIT
for options in noexec user defaults user,exec; do
	mount -t fuse.topicfs "$DATA" "$MNT" -o $options
	topicfs reload "$MNT"
	echo $options $(findmnt -no OPTIONS "$MNT" | grep -o noexec) $(env "$P/log" 2>&1 | sed 's/.*: //')
	topicfs unmount "$MNT"
done
`
	const want = "noexec noexec Permission denied\nuser noexec Permission denied\ndefaults ran\nuser,exec ran\n"
	WantText(t, "the mounts", s.Sh(`unshare -m bash -euc "$1"`, script), want)
}
