package cleaning

import (
	"flag"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "topicfs/tests/harness"
)

var ext4 = flag.Bool("ext4", false, "fill an ext4 image on a loop device, not a tmpfs")

const fillDisk = `cat /dev/zero 2>&1 >> "$DISK/spare" | grep -q "No space left"`

// onSmallDisk makes a mounted site whose data directory is on $DISK, a small
// filesystem of its own.
func onSmallDisk(t *testing.T) *Site {
	NeedRoot(t)
	disk := t.TempDir()
	s := SiteIn(t, disk)
	if *ext4 {
		s.Sh(`truncate -s 12M "$1"; mkfs.ext4 -q -m 0 "$1"; mount -o loop "$1" "$WORK"`, t.TempDir()+"/image")
	} else {
		Check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=8m"))
	}
	t.Cleanup(func() {
		s.Teardown()
		Check(t, unix.Unmount(disk, unix.MNT_DETACH))
	})
	s.Env = append(s.Env, "DISK="+disk)
	s.Mount()
	s.Sh(`mkdir -p "$P"; head -c 1M /dev/zero > "$DISK/spare"`)
	return s
}

func TestFullDiskKeepsWholeLinesAndStillMounts(t *testing.T) {
	s := onSmallDisk(t)
	const lines = `seq 2000000`
	s.Sh(lines + ` | cat 2>&1 >> "$P/log" | grep -q "No space left"; grep -q "t/0/log ENOSPC: " "$MNT/.errors"`)
	stored := ReadFile(t, s.Path("log"))
	if !strings.HasSuffix(stored, "\n") || !strings.HasPrefix(s.Sh(lines), stored) {
		t.Fatalf("the %d bytes stored are not a prefix of whole lines", len(stored))
	}

	s.Sh(fillDisk)
	s.Unmount()
	s.CheckLog(ReadFile(t, s.Data+"/topicfs.out"))
	s.Sh(`rm "$DATA/topicfs.out"; ` + fillDisk)
	s.Mount()
	WantFile(t, s.Path("log"), stored)
	s.Sh(`echo roll > "$P/ctl"`)

	s.Sh(`rm "$DISK/spare"; echo more >> "$P/log"`)
	WantFile(t, s.Path("log"), stored+"more\n")
}

func TestFullDiskStillTakesSettings(t *testing.T) {
	s := onSmallDisk(t)
	s.Sh(fillDisk)
	s.Sh(`echo retention.bytes=1MiB > "$MNT/t/config"; grep -x retention.bytes=1048576 "$MNT/t/config" || { cat "$MNT/.errors"; false; }`)
}

func TestFullDiskCanBeEmptiedThroughTheMount(t *testing.T) {
	for way, script := range map[string]string{
		"delete-before": `echo delete-before end > "$P/ctl"`,
		"retention":     `echo retention.bytes=0 > "$MNT/t/config"; echo clean > "$P/ctl"`,
	} {
		t.Run(way, func(t *testing.T) {
			s := onSmallDisk(t)
			s.Sh(`seq 200000 >> "$P/log"; ` + fillDisk)
			s.Sh(script + `; echo more >> "$P/log"`)
			WantFile(t, s.Path("log"), "more\n")
		})
	}
}

func TestFullDiskStillTakesCursors(t *testing.T) {
	s := onSmallDisk(t)
	s.Sh(`seq 9 >> "$P/log"; ` + fillDisk + `; touch "$P/cursors/gone"; echo 3 > "$P/cursors/c"`)
	s.Sh(fillDisk + `; topicfs consume --cursor c --max 2 "$P"; ` + fillDisk + `; rm "$P/cursors/gone"`)
	s.EndDaemon(unix.SIGKILL)
	s.Mount()
	WantText(t, "the cursors", s.Sh(`ls "$P/cursors"; cat "$P/cursors/c"`), "c\n5\n")
}

func TestFullDiskFailsTheCloseOfAnUnfinishedLine(t *testing.T) {
	s := onSmallDisk(t)
	s.Sh(`echo first >> "$P/log"; sync "$P/log"; ` + fillDisk)
	s.WantFailure(`head -c 20000 /dev/zero | cat >> "$P/log"`, 1, "No space left")
	s.WantFailure(`{ printf 'k\t'; head -c 20000 /dev/zero; } | cat >> "$P/../log.kv"`, 1, "No space left")
	s.Sh(`printf fits | cat >> "$P/log"`) // This line fits in the segment's last block.
	WantFile(t, s.Path("log"), "first\nfits\n")
}

func TestFullDiskIsAProblemUntilThereIsRoom(t *testing.T) {
	s := onSmallDisk(t)
	wantProblem := func() {
		t.Helper()
		s.Sh(`! topicfs status "$MNT" > /dev/null || exit; topicfs status "$MNT" | grep "^t/0: writes fail: .*disk is full"`)
	}
	s.Sh(`topicfs status "$MNT"; ` + fillDisk)
	wantProblem() // No write has failed yet.

	// A little room is left, but not enough for this line.
	s.Sh(`truncate -s -64K "$DISK/spare"; topicfs status "$MNT"`)
	s.WantFailure(`{ head -c 500000 /dev/zero; echo; } | cat >> "$P/log"`, 1, "No space left")
	wantProblem()
	s.Sh(`rm "$DISK/spare"; topicfs status "$MNT"`)
}

func TestACompactedTopicWithLittleThatIsLiveNeverFillsTheDisk(t *testing.T) {
	s := onSmallDisk(t)
	s.Sh(`echo cleanup.policy=compact > "$MNT/t/config"
		awk 'BEGIN { for (i = 0; i < 200000; i++) printf "k%d\t%0100d\n", i % 5000, i }' >> "$P/log.kv"`)
	s.WantOutput(`ls "$MNT/t/keys" | wc -l; sed 's/^0*//' "$MNT/t/keys/k4999"`, "5000\n199999")
}
