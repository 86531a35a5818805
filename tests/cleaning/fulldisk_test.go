package tests

import (
	"flag"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var ext4 = flag.Bool("ext4", false, "fill an ext4 image on a loop device, not a tmpfs")

const fillDisk = `cat /dev/zero 2>&1 >> "$DISK/spare" | grep -q "No space left"`

// onSmallDisk makes a mounted site whose data directory is on $DISK, a small
// filesystem of its own.
func onSmallDisk(t *testing.T) *site {
	needRoot(t)
	disk := t.TempDir()
	s := siteIn(t, disk)
	if *ext4 {
		s.sh(`truncate -s 12M "$1"; mkfs.ext4 -q -m 0 "$1"; mount -o loop "$1" "$WORK"`, t.TempDir()+"/image")
	} else {
		check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=8m"))
	}
	t.Cleanup(func() {
		s.teardown()
		check(t, unix.Unmount(disk, unix.MNT_DETACH))
	})
	s.env = append(s.env, "DISK="+disk)
	s.mount()
	s.sh(`mkdir -p "$P"; head -c 1M /dev/zero > "$DISK/spare"`)
	return s
}

func TestFullDiskKeepsWholeLinesAndStillMounts(t *testing.T) {
	s := onSmallDisk(t)
	const lines = `seq 2000000`
	s.sh(lines + ` | cat 2>&1 >> "$P/log" | grep -q "No space left"; grep -q "t/0/log ENOSPC: " "$MNT/.errors"`)
	stored := readFile(t, s.path("log"))
	if !strings.HasSuffix(stored, "\n") || !strings.HasPrefix(s.sh(lines), stored) {
		t.Fatalf("the %d bytes stored are not a prefix of whole lines", len(stored))
	}

	s.sh(fillDisk)
	s.unmount()
	s.checkLog(readFile(t, s.data+"/topicfs.out"))
	s.sh(`rm "$DATA/topicfs.out"; ` + fillDisk)
	s.mount()
	wantFile(t, s.path("log"), stored)
	s.sh(`echo roll > "$P/ctl"`)

	s.sh(`rm "$DISK/spare"; echo more >> "$P/log"`)
	wantFile(t, s.path("log"), stored+"more\n")
}

func TestFullDiskStillTakesSettings(t *testing.T) {
	s := onSmallDisk(t)
	s.sh(fillDisk)
	s.sh(`echo retention.bytes=1MiB > "$MNT/t/config"; grep -x retention.bytes=1048576 "$MNT/t/config" || { cat "$MNT/.errors"; false; }`)
}

func TestFullDiskCanBeEmptiedThroughTheMount(t *testing.T) {
	for way, script := range map[string]string{
		"delete-before": `echo delete-before end > "$P/ctl"`,
		"retention":     `echo retention.bytes=0 > "$MNT/t/config"; echo clean > "$P/ctl"`,
	} {
		t.Run(way, func(t *testing.T) {
			s := onSmallDisk(t)
			s.sh(`seq 200000 >> "$P/log"; ` + fillDisk)
			s.sh(script + `; echo more >> "$P/log"`)
			wantFile(t, s.path("log"), "more\n")
		})
	}
}

func TestFullDiskStillTakesCursors(t *testing.T) {
	s := onSmallDisk(t)
	s.sh(`seq 9 >> "$P/log"; ` + fillDisk + `; touch "$P/cursors/gone"; echo 3 > "$P/cursors/c"`)
	s.sh(fillDisk + `; topicfs consume --cursor c --max 2 "$P"; ` + fillDisk + `; rm "$P/cursors/gone"`)
	s.endDaemon(unix.SIGKILL)
	s.mount()
	wantText(t, "the cursors", s.sh(`ls "$P/cursors"; cat "$P/cursors/c"`), "c\n5\n")
}

func TestFullDiskFailsTheCloseOfAnUnfinishedLine(t *testing.T) {
	s := onSmallDisk(t)
	s.sh(`echo first >> "$P/log"; sync "$P/log"; ` + fillDisk)
	s.wantFailure(`head -c 20000 /dev/zero | cat >> "$P/log"`, 1, "No space left")
	s.wantFailure(`{ printf 'k\t'; head -c 20000 /dev/zero; } | cat >> "$P/../log.kv"`, 1, "No space left")
	s.sh(`printf fits | cat >> "$P/log"`) // in the segment's last block
	wantFile(t, s.path("log"), "first\nfits\n")
}

func TestFullDiskIsAProblemUntilThereIsRoom(t *testing.T) {
	s := onSmallDisk(t)
	wantProblem := func() {
		t.Helper()
		s.sh(`! topicfs status "$MNT" > /dev/null || exit; topicfs status "$MNT" | grep "^t/0: writes fail: .*disk is full"`)
	}
	s.sh(`topicfs status "$MNT"; ` + fillDisk)
	wantProblem() // before any write has met it

	// A little room is left, but not enough for this line.
	s.sh(`truncate -s -64K "$DISK/spare"; topicfs status "$MNT"`)
	s.wantFailure(`{ head -c 500000 /dev/zero; echo; } | cat >> "$P/log"`, 1, "No space left")
	wantProblem()
	s.sh(`rm "$DISK/spare"; topicfs status "$MNT"`)
}

func TestACompactedTopicWithLittleThatIsLiveNeverFillsTheDisk(t *testing.T) {
	s := onSmallDisk(t)
	s.sh(`echo cleanup.policy=compact > "$MNT/t/config"
		awk 'BEGIN { for (i = 0; i < 200000; i++) printf "k%d\t%0100d\n", i % 5000, i }' >> "$P/log.kv"`)
	s.wantOutput(`ls "$MNT/t/keys" | wc -l; sed 's/^0*//' "$MNT/t/keys/k4999"`, "5000\n199999")
}
