package service

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// These tests are not parallel: a new mount namespace copies the mounts of
// other tests, and would keep their daemons alive.

// roundTrip ends with a refused and a successful unmount, and one of a dead mount.
const roundTrip = `
topicfs mount "$MNT" > /dev/null
mkdir -p "$MNT/t/0"
echo hello >> "$MNT/t/0/log"
test "$(stat -c %u "$MNT/t/0/log")" = "$(id -u)"
if topicfs unmount "$MNT" 3< "$MNT/t/0/log" 2> /dev/null; then exit 1; fi
topicfs unmount "$MNT"
topicfs mount "$MNT" > /dev/null
kill -9 "$(grep -oP "pid\":\K\d+" "$MNT/.daemon")"
while stat -f "$MNT" &> /dev/null; do :; done
topicfs mount "$MNT" > /dev/null
cat "$MNT/t/0/@0"
topicfs unmount --force "$MNT" 3< "$MNT/t/0/log"
if grep -F "$MNT" /proc/self/mountinfo; then exit 1; fi
`

func TestPrivileges(t *testing.T) {
	NeedRoot(t)
	for _, tool := range []string{"unshare", "setpriv", "fusermount3"} {
		testenv.Tool(t, tool)
	}
	const refusal = `as_user 'topicfs mount "$MNT" 2>&1 || echo "status $?"; ls -A "$HOME"'`
	for name, test := range map[string]struct{ script, want string }{
		"root without fusermount3": {`hide_fusermount; bash -euc "$1"`, `hello`},
		"user with fusermount3":    {`as_user "$1"`, `hello`},
		"user namespace":           {`hide_fusermount; export TRIP=$1; as_user 'unshare -Urm bash -euc "$TRIP"'`, `hello`},
		"user without fusermount3": {`hide_fusermount; ` + refusal, `.*fusermount3 is missing.*install the fuse3 package.*\nstatus 1`},
		"no device":                {`rm /dev/fuse; ` + refusal, `.*/dev/fuse is missing.*modprobe fuse.*\nstatus 1`},
		"forbidden device":         {`chmod 600 /dev/fuse; ` + refusal, `.*permission denied.*chmod 666 /dev/fuse.*\nstatus 1`},
	} {
		t.Run(name, func(t *testing.T) {
			got := NewSite(t).Sh(`unshare -m bash -euc "$1" bash "$2"`, InNamespace+test.script, roundTrip)
			if !regexp.MustCompile(`^` + test.want + `\n$`).MatchString(got) {
				t.Errorf("printed %q, want %q", got, test.want)
			}
		})
	}
}

func TestAnotherFilesystemIsLeftAlone(t *testing.T) {
	NeedRoot(t)
	got := NewSite(t).Sh(`unshare -m bash -uc '
		mkdir mnt; mount -t tmpfs other mnt
		topicfs mount mnt 2>&1; topicfs unmount mnt 2>&1; stat -f -c %T mnt'`)
	if !regexp.MustCompile(`is busy: a tmpfs .*\n.*is a tmpfs mount, not topicfs.*\ntmpfs\n$`).MatchString(got) {
		t.Errorf("printed %q", got)
	}
}

func TestUnmountStopsADaemonThatAnotherNamespaceHolds(t *testing.T) {
	NeedRoot(t)
	s := Mounted(t)
	holder := s.Command(`exec unshare -m bash -c ': > ready; read'`)
	stdin, err := holder.StdinPipe()
	Check(t, err)
	Check(t, holder.Start())
	Await(t, "the namespace", func() bool { _, err := os.Stat(s.Dir + "/ready"); return err == nil })
	s.Unmount()
	s.Mount() // the lock is free
	Check(t, stdin.Close())
	_ = holder.Wait() // read fails at the end of its input
}

// go run deletes the binary as soon as the daemon's starter has returned.
func TestMountOutlivesItsBinary(t *testing.T) {
	s := NewSite(t)
	got := s.Sh(`cp "$1" topicfs; ./topicfs mount mnt; rm topicfs; mkdir -p "$P"; echo hello >> "$P/log"; cat "$P/@0"`, Binary(t))
	if data := filepath.Join(s.Dir, "home/.local/share/topicfs"); !strings.HasSuffix(got, data+"/topicfs.out\nhello\n") {
		t.Errorf("printed %q", got)
	}
	s.Unmount()
}
