package cleaning

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

const budget = 16 << 20

// diskUse returns the space that the data directory takes, as du counts it. It passes over files that are
// deleted while it walks.
func diskUse(s *Site) (bytes int64) {
	_ = filepath.WalkDir(s.Data, func(_ string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}

func withBudget(t *testing.T) *Site {
	s := NewSite(t)
	s.Mount("--max-bytes", fmt.Sprint(budget))
	s.Sh(`mkdir -p "$MNT"/{flood,audit}/0`)
	return s
}

var floodChunk = strings.Repeat(strings.Repeat("x", 99)+"\n", 2500)

// flood writes four times the budget, with a line to audit after each write. It returns how many writes failed.
func flood(s *Site, t *testing.T, limit int64) (refused int) {
	flood, audit := Open(t, s.Mnt+"/flood/0/log", Appending), Open(t, s.Mnt+"/audit/0/log", Appending)
	for n := range 4 * budget / len(floodChunk) {
		if _, err := flood.WriteString(floodChunk); err != nil {
			WantErrno(t, "a flood", err, syscall.ENOSPC)
			refused++
		}
		Write(t, audit, fmt.Sprintln(n))
		if used := diskUse(s); used > limit {
			t.Fatalf("after %d writes the data directory takes %d bytes", n, used)
		}
	}
	s.WantOutput(fmt.Sprintf(`seq 0 %d | cmp - <(tail -n %d "$MNT/audit/0/log")`, 4*budget/len(floodChunk)-1, 4*budget/len(floodChunk)), "")
	return refused
}

func TestBudgetTakesRoomFromTheLargestTopic(t *testing.T) {
	s := withBudget(t)
	Open(t, s.Mnt+"/flood/0/log", os.O_RDONLY) // An open reader makes the daemon keep deleted segments, which must count too.
	if refused := flood(s, t, budget); refused > 0 {
		t.Errorf("%d writes were refused", refused)
	}
	if used := diskUse(s); used < budget*3/4 {
		t.Errorf("only %d bytes are kept", used)
	}
	Await(t, ".errors and the metrics to count the same cuts", func() bool { // The last may still be under way.
		return s.Command(`cuts=$(grep -c 'flood/0 ENOSPC: offsets [0-9]* to [0-9]* were deleted' "$MNT/.errors")
			grep -qx "topicfs_budget_cuts_total{topic=\"flood\"} $cuts" "$MNT/.metrics"`).Run() == nil
	})
}

func TestBudgetRefusesAFloodThatIsKeptForEver(t *testing.T) {
	s := withBudget(t)
	s.Sh(`echo retention.ms=-1 > "$MNT/flood/config"`)
	if flood(s, t, budget) == 0 {
		t.Error("no write was refused")
	}
	WantFile(t, s.Mnt+"/flood/0/start", "0\n")
	s.WantFailure(`topicfs status "$MNT"`, 1, "flood/0: writes fail: the data directory has used")
	s.Sh(`echo delete-before end > "$MNT/flood/0/ctl"; topicfs status "$MNT"`)
}

func TestBudgetSparesACompactedTopic(t *testing.T) {
	s := withBudget(t)
	s.Sh(`mkdir -p "$P"; echo cleanup.policy=compact,delete > "$MNT/t/config"; seq -f '%040.0f	v' 200000 >> "$P/log.kv"`)
	if refused := flood(s, t, budget); refused > 0 {
		t.Errorf("%d writes were refused", refused)
	}
	WantFile(t, s.Path("start"), "0\n")
}

func TestBudgetRefusesWritersInOrderOfSize(t *testing.T) {
	s := NewSite(t)
	s.Mount("--max-bytes", fmt.Sprint(budget), "--set", "retention.ms=-1")
	s.Sh(`mkdir -p "$MNT"/{large,middle,small}/0`)
	fill := func(topic string, limit int) (written int) {
		file := Open(t, s.Mnt+"/"+topic+"/0/log", Appending)
		for ; written < limit; written += 10_000 {
			if _, err := file.WriteString(floodChunk[:10_000]); err != nil {
				break
			}
		}
		return written
	}
	fill("middle", budget/4)
	for _, topic := range []string{"large", "middle", "small"} {
		if fill(topic, budget) == 0 {
			t.Errorf("%s could write nothing", topic)
		}
	}
	if used := diskUse(s); used > budget {
		t.Errorf("the data directory takes %d bytes", used)
	}
}

func TestReloadChangesTheBudget(t *testing.T) {
	s := NewSite(t)
	s.Mount()
	s.Sh(`mkdir -p "$MNT"/{flood,audit}/0; seq 3000000 >> "$MNT/flood/0/log"; topicfs reload "$MNT" --max-bytes 16MiB`)
	Await(t, "the cut", func() bool { return diskUse(s) <= budget })
	s.WantOutput(`cd "$MNT/flood/0"; test $(< start) -lt 2500000; seq $(($(< start) + 1)) 3000000 | cmp - log`, "")
	s.WantFailure(`topicfs reload "$MNT" --max-bytes 1MiB`, 1, "at least 4MiB")
	s.WantFailure(`topicfs reload "$MNT" --max-bytes lots`, 2, "no size")
	s.FindDaemon()
	s.KillWorker()
	flood(s, t, budget)
	s.Sh(`topicfs reload "$MNT" --max-bytes 0; seq 3000000 >> "$MNT/flood/0/log"`)
	if used := diskUse(s); used <= budget {
		t.Errorf("with no limit the data directory takes %d bytes", used)
	}
	s.WantFailure(`topicfs mount other --data "$DATA" --read-only --max-bytes 1GiB`, 2, "cannot go with --read-only")
}

func TestRetentionBytesAloneKeepsAboutThatMuch(t *testing.T) {
	t.Parallel()
	const setLimit, fill = `echo retention.bytes=2MiB > ../config; `, `seq $((${n:=0} + 1)) $((n += 500000)) >> log; `
	for name, script := range map[string]string{"set first": setLimit + fill, "set later": fill + setLimit} {
		s := Mounted(t)
		s.Sh(`cd "$P"; ` + script + `
			for round in {0..8}; do
				echo clean > ctl; size=$(cat "$DATA"/t-0/*.log | wc -c)
				((size >= 2 << 20 && size <= (2 << 20) * 6 / 5)) || { echo "` + name + `: $size bytes"; false; }
				seq $(($(< start) + 1)) $n | cmp - log
				seq $((n + 1)) $((n += 25000)) >> log
			done`)
	}
	s := Mounted(t)
	s.WantOutput(`cd "$P"; printf '%s\n' retention.bytes=1MiB segment.bytes=1GiB > ../config; seq 500000 >> log; echo clean > ctl; cat start`, "0\n")
}

func TestDeleteBeforeFreesAFullDiskOrSaysWhatWould(t *testing.T) {
	t.Parallel()
	s := onSmallDisk(t)
	s.Sh(`seq 400000 >> "$P/log"; ` + fillDisk + `; echo delete-before 100000 > "$P/ctl"`)
	var offset int
	_, advice, _ := strings.Cut(ReadFile(t, s.Mnt+"/.errors"), "deleting before offset 400000 frees all its ")
	if _, err := fmt.Sscanf(advice, "%d bytes, and before offset %d", new(int), &offset); err != nil {
		t.Fatalf(".errors holds %q", ReadFile(t, s.Mnt+"/.errors"))
	}
	s.Sh(`echo delete-before $1 > "$P/ctl"; seq 400001 500000 >> "$P/log"`, fmt.Sprint(offset))
	s.Unmount()
	s.Mount()
	s.WantOutput(fmt.Sprintf(`seq %d 500000 | cmp - "$P/log"`, offset+1), "")
}

func TestBudgetCountsWhatIsOnTheDisk(t *testing.T) {
	t.Parallel()
	s := withBudget(t)
	s.Sh(`cd "$MNT"; echo cleanup.policy=compact > audit/config; mkdir flood/{1..3}; touch flood/1/cursors/c
		for i in {1..5}; do seq -f '%.0f	v' 30000 >> audit/log.kv; printf 'roll\nclean\n' > audit/0/ctl; seq 700000 >> flood/$((i % 3))/log; done
		cat flood/0/log.jsonl > /dev/null; echo delete-before end > flood/1/ctl; rmdir flood/{1,3}`)
	Await(t, "the count and the disk to agree", func() bool {
		return Series(t, ReadFile(t, s.Mnt+"/.metrics"))["budget_used_bytes"] == Series(t, s.Sh(`
			find "$DATA" ! -name topicfs.out -printf '%y %s\n' | awk '{n += $1 == "d" ? 1 : int(($2 + 4095) / 4096)} END {print "# HELP topicfs_x x\ntopicfs_x", n * 4096}'`))["x"]
	})
}

func TestBudgetNeverTakesFromASmallTopicInVain(t *testing.T) {
	t.Parallel()
	const flood = `head -c 40M < <(yes "$1") >> flood/0/log`
	for name, script := range map[string]string{
		"under snapshots":              flood + ` & while kill -0 $! 2> /dev/null; do topicfs snapshot . "$WORK/copy"; rm -r "$WORK/copy"; done; wait $!`,
		"beside many empty partitions": `mkdir -p empty/{0..150}; echo retention.ms=-1 > flood/config; ! ` + flood,
		"for a write that is refused": `topicfs reload . --max-bytes 0; echo retention.ms=-1 > flood/config; ` + flood + `
			topicfs reload . --max-bytes 16MiB; ! /bin/echo one >> audit/0/log`,
	} {
		t.Run(name, func(t *testing.T) {
			s := withBudget(t)
			s.Sh(`cd "$MNT"; seq 1000 >> audit/0/log; `+script, strings.Repeat("x", 99))
			WantFile(t, s.Mnt+"/audit/0/start", "0\n")
		})
	}
}

func TestNewBudgetCutsOldSegmentsOnlyInPart(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	s.Mount()
	s.WantOutput(`mkdir -p "$MNT"/t/{0,1}; cd "$MNT/t"; for i in {1..20}; do for p in 0 1; do seq -f %099.0f 3000 >> $p/log; done; done
		topicfs reload "$MNT" --max-bytes 16MiB; seq -f %099.0f 30000 >> 0/log
		for p in 0 1; do start=$(< $p/start); ((start <= 30000)) || echo "$p starts at $start"; done`, "")
}
