package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestFstab(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "mount.fuse3")
	// With no PATH the helper looks in the standard places, so a namespace puts the binary in one.
	const script = `
mount --bind "$(dirname "$(command -v topicfs)")" /usr/local/sbin
trap 'topicfs unmount --force "$MNT" 2> /dev/null || true' EXIT
mkdir mnt
options=allow_other,nofail,nosymfollow,nolazytime,_netdev,x-systemd.before=nginx.service,set=cleanup.policy=compact,delete,set=retention.ms=1d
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
topicfs "$DATA" "$MNT" -o context=system_u:object_r:var_log_t:s0 2>&1 | grep -o 'context= is not supported'
`
	got := NewSite(t).Sh(`unshare -m bash -euc "$1"`, script)
	want := "1\ncleanup.policy=compact,delete\nretention.ms=86400000\nv\nRead-only\n\"alow_other\" is not a mount option\ncontext= is not supported\n"
	if got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}

// The unit's own command line runs, as systemd would expand it.
func TestUnitReportsReadinessAndLogsJSON(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	s := NewSite(t)
	unit := ReadFile(t, testenv.Root(t)+"/packaging/topicfs.service")
	start := regexp.MustCompile(`(?m)^ExecStart=/usr/bin/(.*)$`).FindStringSubmatch(unit)
	if start == nil || !strings.Contains(unit, "\nType=notify\n") {
		t.Fatalf("the unit has no ExecStart or no Type=notify:\n%s", unit)
	}
	manager, err := net.ListenPacket("unixgram", s.Dir+"/notify")
	Check(t, err)
	defer manager.Close()

	var log bytes.Buffer
	daemon := s.Command(`export NOTIFY_SOCKET=$WORK/notify; MOUNTPOINT=$MNT FLAGS="--allow-other --log-format json"; exec ` + start[1])
	daemon.Stderr = &log
	Check(t, daemon.Start())
	Check(t, manager.SetReadDeadline(time.Now().Add(Patience)))
	message := make([]byte, 100)
	n, _, err := manager.ReadFrom(message)
	if string(message[:n]) != "READY=1" {
		t.Fatalf("the manager got %q (%v)", message[:n], err)
	}
	_, err = os.Stat(s.Mnt + "/.errors")
	Check(t, err)
	reload := regexp.MustCompile(`(?m)^ExecReload=/usr/bin/(.*)$`).FindStringSubmatch(unit)
	s.Sh(`MOUNTPOINT=$MNT FLAGS="--allow-other --log-format json"; ` + reload[1])
	n, _, err = manager.ReadFrom(message)
	if string(message[:n]) != "READY=1" {
		t.Errorf("after a reload the manager got %q (%v)", message[:n], err)
	}
	s.FindDaemon()
	if s.PID != daemon.Process.Pid || strings.Contains(ReadFile(t, s.ProcPath("environ")), "NOTIFY_SOCKET") {
		t.Errorf("the keeper is process %d and not %d, or its worker can reach the manager", s.PID, daemon.Process.Pid)
	}
	Check(t, daemon.Process.Signal(syscall.SIGTERM))
	Check(t, daemon.Wait())

	var messages []string
	for line := range strings.Lines(log.String()) {
		var entry struct{ Msg string }
		Check(t, json.Unmarshal([]byte(line), &entry))
		messages = append(messages, entry.Msg)
	}
	if got := strings.Join(messages, " "); got != "mounted reloaded stopping" {
		t.Errorf("logged %s", &log)
	}
}

func TestAllowOtherNeedsTheMachinesLeave(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "fusermount3")
	got := NewSite(t).Sh(`unshare -m bash -euc "$1"`, InNamespace+`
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

func TestUnitIsValid(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "systemd-analyze")
	s := NewSite(t)
	s.WantOutput(fmt.Sprintf(`sed 's|/usr/bin/topicfs|%s|' %s/packaging/topicfs.service > topicfs.service
		systemd-analyze verify --man=no ./topicfs.service 2>&1`, Binary(t), testenv.Root(t)), "")
}

// A shutdown unmounts the data's filesystem straight after the mount.
func TestUmountWaitsForTheDaemonToLetGo(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	s := NewSite(t)
	s.WantOutput(`unshare -m bash -euc '
		mkdir sbin disk other; ln -s "$(command -v topicfs)" sbin/umount.fuse.topicfs; mount --bind sbin /sbin
		for i in {1..10}; do
			mount -t tmpfs disk disk; topicfs mount mnt --data disk/data > /dev/null
			mkdir -p mnt/t/{0..20}; for p in mnt/t/?; do echo x >> $p/log; done
			umount mnt; umount disk
		done
		topicfs mount mnt --data data > /dev/null
		umount mnt 3< mnt/.errors 2>&1 | grep -o busy || true
		mount --bind mnt other; umount mnt; ls other/.errors
		umount -l other'`, "busy\nother/.errors\n")
	Await(t, "the daemon's exit", func() bool { return s.Command(`topicfs verify --repair data`).Run() == nil })
}

func TestPackageUpgradeReloadsARunningService(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	s := NewSite(t)
	s.WantOutput(`mkdir bin; printf '#!/bin/sh\necho "$*"; test "$1" != "$FAIL"\n' > bin/systemctl; chmod +x bin/systemctl
		PATH=$WORK/bin:$PATH unshare -m bash -euc 'mount -t tmpfs run /run; FAIL=none $0 configure 1; mkdir -p /run/systemd/system
			for FAIL in is-active none reload; do FAIL=$FAIL $0 configure 1 > out 2>&1; tail -n +2 out; done' `+testenv.Root(t)+`/packaging/postinstall`,
		"is-active --quiet topicfs.service\n"+strings.Repeat("is-active --quiet topicfs.service\nreload topicfs.service\n", 2)+
			"topicfs.service still runs the old program; 'journalctl -u topicfs' says why\n"+
			"'systemctl restart topicfs' starts the new one, but files that are open on the mount must then be opened again\n")
}

// systemd's watchdog sends SIGABRT, and the unit does not restart after the status 2 that Go gives for it.
func TestKeeperThatAbortsDoesNotPassForAUsageError(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	keeper := s.Command(`ulimit -c 0; exec topicfs mount --foreground --data "$DATA" "$MNT"`)
	banner, err := keeper.StdoutPipe()
	Check(t, err)
	Check(t, keeper.Start())
	ReadExactly(t, banner, len("mounted"))
	Check(t, keeper.Process.Signal(syscall.SIGABRT))
	_ = keeper.Wait() // The status is checked below.
	if status := keeper.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGABRT {
		t.Errorf("the keeper ended with %v", keeper.ProcessState)
	}
	s.Unmount()
}

func TestUnitScoresUnderSix(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "systemd-analyze")
	unit := testenv.Root(t) + "/packaging/topicfs.service"
	NewSite(t).Sh(`systemd-analyze security --offline=true --threshold=59 "$1"`, unit)
	if option := regexp.MustCompile(`(?m)^(Private|Protect|ReadOnly|ReadWrite|Inaccessible|Bind)\w*=`).FindString(ReadFile(t, unit)); option != "" {
		t.Errorf("%s would hide the mount in a namespace", option)
	}
}

func TestPackageRemovalStopsTheServiceAndPurgeRemovesItsLinks(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	NewSite(t).WantOutput(`mkdir -p bin etc/systemd/system; printf '#!/bin/sh\necho "$*"\n' > bin/systemctl; chmod +x bin/systemctl
		cd etc/systemd/system; mkdir a.service.d topicfs-loggers.target.wants; touch a.service.d/own.conf
		ln -s /usr/share/topicfs/logger.conf a.service.d/topicfs.conf; ln -s /lib/a.service topicfs-loggers.target.wants
		PATH=$WORK/bin:$PATH unshare -m bash -euc 'mount -t tmpfs run /run; mkdir -p /run/systemd/system; mount --bind "$WORK/etc" /etc
			$0/preremove upgrade 2; $0/postremove upgrade 2; $0/preremove remove; $0/postremove remove; find . -type l | wc -l
			$0/postremove purge; find . -mindepth 1' `+testenv.Root(t)+`/packaging`,
		"daemon-reload\nstop topicfs.service\ndisable topicfs.service\ndaemon-reload\n2\ndaemon-reload\n./a.service.d\n./a.service.d/own.conf\n")
}
