package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// These tests are not parallel: a new mount namespace copies the mounts of
// other tests, and would keep their daemons alive.

// inNamespace runs script in a mount namespace with a /dev of its own, so that
// it can change FUSE's device and helper without touching the machine's.
const inNamespace = `
chmod 755 "$WORK" "$WORK/.."
mkdir home; chown 65534:65534 home
mount -t tmpfs -o mode=755 dev /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/fuse c 10 229
export MNT=$HOME/mnt
as_user() { setpriv --reuid 65534 --regid 65534 --clear-groups bash -euc "$1"; }
hide_fusermount() {
	for path in $(type -ap fusermount3 fusermount); do mount --bind /dev/null "$path"; done
}
trap 'umount -l "$MNT" 2> /dev/null || true' EXIT
`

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
	needRoot(t)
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
			got := newSite(t).sh(`unshare -m bash -euc "$1" bash "$2"`, inNamespace+test.script, roundTrip)
			if !regexp.MustCompile(`^` + test.want + `\n$`).MatchString(got) {
				t.Errorf("printed %q, want %q", got, test.want)
			}
		})
	}
}

func TestAnotherFilesystemIsLeftAlone(t *testing.T) {
	needRoot(t)
	got := newSite(t).sh(`unshare -m bash -uc '
		mkdir mnt; mount -t tmpfs other mnt
		topicfs mount mnt 2>&1; topicfs unmount mnt 2>&1; stat -f -c %T mnt'`)
	if !regexp.MustCompile(`is busy: a tmpfs .*\n.*is a tmpfs mount, not topicfs.*\ntmpfs\n$`).MatchString(got) {
		t.Errorf("printed %q", got)
	}
}

func TestUnmountStopsADaemonThatAnotherNamespaceHolds(t *testing.T) {
	needRoot(t)
	s := mounted(t)
	holder := s.command(`exec unshare -m bash -c ': > ready; read'`)
	stdin, err := holder.StdinPipe()
	check(t, err)
	check(t, holder.Start())
	await(t, "the namespace", func() bool { _, err := os.Stat(s.dir + "/ready"); return err == nil })
	s.unmount()
	s.mount() // the lock is free
	check(t, stdin.Close())
	_ = holder.Wait() // read fails at the end of its input
}

// go run deletes the binary as soon as the daemon's starter has returned.
func TestMountOutlivesItsBinary(t *testing.T) {
	s := newSite(t)
	got := s.sh(`cp "$1" topicfs; ./topicfs mount mnt; rm topicfs; mkdir -p "$P"; echo hello >> "$P/log"; cat "$P/@0"`, binary(t))
	if data := filepath.Join(s.dir, "home/.local/share/topicfs"); !strings.HasSuffix(got, data+"/topicfs.out\nhello\n") {
		t.Errorf("printed %q", got)
	}
	s.unmount()
}
