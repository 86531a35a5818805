package tests

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/testenv"
)

func TestFstab(t *testing.T) {
	needRoot(t)
	testenv.Tool(t, "mount.fuse3")
	// With no PATH the helper looks in the standard places, so a namespace puts the binary in one.
	const script = `
mount --bind "$(dirname "$(command -v topicfs)")" /usr/local/sbin
trap 'topicfs unmount --force "$MNT" 2> /dev/null || true' EXIT
mkdir mnt
options=allow_other,nofail,_netdev,x-systemd.before=nginx.service,set=cleanup.policy=compact,delete,set=retention.ms=1d
echo "$DATA $MNT fuse.topicfs $options 0 0" > fstab
env -i "$(command -v mount)" --all --fstab fstab
mount --all --fstab fstab
grep -F " $MNT " /proc/self/mounts | grep -c allow_other
mkdir -p "$P"; printf 'k\tv\n' >> "$P/log.kv"
grep -e ^cleanup.policy -e ^retention.ms "$MNT/t/config" | sort
umount "$MNT" # returns before the daemon has let go of its lock
mount --fstab fstab "$MNT"
topicfs unmount "$MNT"

mount -t fuse.topicfs "$DATA" "$MNT" -o ro
cat "$P/log"
(echo x >> "$P/log") 2>&1 | grep -o Read-only
topicfs unmount "$MNT"
mount -t fuse.topicfs "$DATA" "$MNT" -o alow_other 2>&1 | grep -o '"alow_other" is not a mount option'
`
	got := newSite(t).sh(`unshare -m bash -euc "$1"`, script)
	want := "1\ncleanup.policy=compact,delete\nretention.ms=86400000\nv\nRead-only\n\"alow_other\" is not a mount option\n"
	if got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}

// The unit's own command line runs, as systemd would expand it.
func TestUnitReportsReadinessAndLogsJSON(t *testing.T) {
	needRoot(t)
	s := newSite(t)
	unit := readFile(t, testenv.Root(t)+"/packaging/topicfs.service")
	start := regexp.MustCompile(`(?m)^ExecStart=/usr/bin/(.*)$`).FindStringSubmatch(unit)
	if start == nil || !strings.Contains(unit, "\nType=notify\n") {
		t.Fatalf("the unit has no ExecStart or no Type=notify:\n%s", unit)
	}
	manager, err := net.ListenPacket("unixgram", s.dir+"/notify")
	check(t, err)
	defer manager.Close()

	var log bytes.Buffer
	daemon := s.command(`export NOTIFY_SOCKET=$WORK/notify; MOUNTPOINT=$MNT FLAGS="--allow-other --log-format json"; exec ` + start[1])
	daemon.Stderr = &log
	check(t, daemon.Start())
	check(t, manager.SetReadDeadline(time.Now().Add(patience)))
	message := make([]byte, 100)
	n, _, err := manager.ReadFrom(message)
	if string(message[:n]) != "READY=1" {
		t.Fatalf("the manager got %q (%v)", message[:n], err)
	}
	_, err = os.Stat(s.mnt + "/.errors")
	check(t, err)
	check(t, daemon.Process.Signal(syscall.SIGTERM))
	check(t, daemon.Wait())

	var messages []string
	for line := range strings.Lines(log.String()) {
		var entry struct{ Msg string }
		check(t, json.Unmarshal([]byte(line), &entry))
		messages = append(messages, entry.Msg)
	}
	if got := strings.Join(messages, " "); got != "mounted stopping" {
		t.Errorf("logged %s", &log)
	}
}

func TestAllowOtherNeedsTheMachinesLeave(t *testing.T) {
	needRoot(t)
	testenv.Tool(t, "fusermount3")
	got := newSite(t).sh(`unshare -m bash -euc "$1"`, inNamespace+`
echo '#user_allow_other' > fuse.conf; mount --bind fuse.conf /etc/fuse.conf
as_user 'topicfs mount "$MNT" --allow-other 2>&1 || echo "status $?"; ls -A "$HOME"'
echo user_allow_other >> fuse.conf
as_user 'topicfs mount "$MNT" --allow-other > /dev/null'
stat -c %u "$MNT/.errors"
as_user 'topicfs unmount "$MNT"'`)
	if !regexp.MustCompile(`^.*echo user_allow_other >> /etc/fuse.conf.*\nstatus 1\n65534\n$`).MatchString(got) {
		t.Errorf("printed %q", got)
	}
}
