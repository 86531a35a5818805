package tests

import (
	"testing"

	"topicfs/internal/testenv"
)

func TestNoexecIsHonoured(t *testing.T) {
	t.Parallel()
	needRoot(t)
	testenv.Tool(t, "mount.fuse3")
	s := mounted(t)
	s.sh(`printf '%s\n' '#!/bin/sh' 'echo ran' >> $P/log; chmod +x $P/log`)
	s.unmount()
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
	wantText(t, "the mounts", s.sh(`unshare -m bash -euc "$1"`, script), want)
}
