package tests

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const budget = 16 << 20

// diskUse is du's figure. Files may go while it walks, and none of the test's are written meanwhile.
func (s *site) diskUse() (bytes int64) {
	_ = filepath.WalkDir(s.data, func(_ string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}

func withBudget(t *testing.T) *site {
	s := newSite(t)
	s.mount("--max-bytes", fmt.Sprint(budget))
	s.sh(`mkdir -p "$MNT"/{flood,audit}/0`)
	return s
}

var floodChunk = strings.Repeat(strings.Repeat("x", 99)+"\n", 2500)

// flood writes four times the budget, with a line to audit after each write. It returns how many writes failed.
func (s *site) flood(t *testing.T, limit int64) (refused int) {
	flood, audit := open(t, s.mnt+"/flood/0/log", appending), open(t, s.mnt+"/audit/0/log", appending)
	for n := range 4 * budget / len(floodChunk) {
		if _, err := flood.WriteString(floodChunk); err != nil {
			wantErrno(t, "a flood", err, syscall.ENOSPC)
			refused++
		}
		write(t, audit, fmt.Sprintln(n))
		if used := s.diskUse(); used > limit {
			t.Fatalf("after %d writes the data directory takes %d bytes", n, used)
		}
	}
	s.wantOutput(fmt.Sprintf(`seq 0 %d | cmp - <(tail -n %d "$MNT/audit/0/log")`, 4*budget/len(floodChunk)-1, 4*budget/len(floodChunk)), "")
	return refused
}

func TestBudgetTakesRoomFromTheLargestTopic(t *testing.T) {
	s := withBudget(t)
	open(t, s.mnt+"/flood/0/log", os.O_RDONLY) // it holds each segment that is deleted
	if refused := s.flood(t, budget); refused > 0 {
		t.Errorf("%d writes were refused", refused)
	}
	if used := s.diskUse(); used < budget*3/4 {
		t.Errorf("only %d bytes are kept", used)
	}
	s.wantOutput(`cuts=$(grep -c 'flood/0 ENOSPC: offsets [0-9]* to [0-9]* were deleted' "$MNT/.errors")
		grep -cx "topicfs_budget_cuts_total{topic=\"flood\"} $cuts" "$MNT/.metrics"`, "1\n")
}

func TestBudgetRefusesAFloodThatIsKeptForEver(t *testing.T) {
	s := withBudget(t)
	if s.sh(`echo retention.ms=-1 > "$MNT/flood/config"`); s.flood(t, budget) == 0 {
		t.Error("no write was refused")
	}
	wantFile(t, s.mnt+"/flood/0/start", "0\n")
	s.wantFailure(`topicfs status "$MNT"`, 1, "flood/0: writes fail: the data directory has used")
	s.sh(`echo delete-before end > "$MNT/flood/0/ctl"; topicfs status "$MNT"`)
}

func TestBudgetSparesACompactedTopic(t *testing.T) {
	s := withBudget(t)
	s.sh(`mkdir -p "$P"; echo cleanup.policy=compact,delete > "$MNT/t/config"; seq -f '%040.0f	v' 200000 >> "$P/log.kv"`)
	if refused := s.flood(t, budget); refused > 0 {
		t.Errorf("%d writes were refused", refused)
	}
	wantFile(t, s.path("start"), "0\n")
}

func TestBudgetRefusesWritersInOrderOfSize(t *testing.T) {
	s := newSite(t)
	s.mount("--max-bytes", fmt.Sprint(budget), "--set", "retention.ms=-1")
	s.sh(`mkdir -p "$MNT"/{large,middle,small}/0`)
	fill := func(topic string, limit int) (written int) {
		file := open(t, s.mnt+"/"+topic+"/0/log", appending)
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
	if used := s.diskUse(); used > budget {
		t.Errorf("the data directory takes %d bytes", used)
	}
}

func TestReloadChangesTheBudget(t *testing.T) {
	s := newSite(t)
	s.mount()
	s.sh(`mkdir -p "$MNT"/{flood,audit}/0; seq 3000000 >> "$MNT/flood/0/log"; topicfs reload "$MNT" --max-bytes 16MiB`)
	await(t, "the cut", func() bool { return s.diskUse() <= budget })
	s.wantOutput(`cd "$MNT/flood/0"; test $(< start) -lt 2500000; seq $(($(< start) + 1)) 3000000 | cmp - log`, "")
	s.wantFailure(`topicfs reload "$MNT" --max-bytes 1MiB`, 1, "at least 4MiB")
	s.wantFailure(`topicfs reload "$MNT" --max-bytes lots`, 2, "no size")
	s.findDaemon()
	s.killWorker()
	s.flood(t, budget)
	s.sh(`topicfs reload "$MNT" --max-bytes 0; seq 3000000 >> "$MNT/flood/0/log"`)
	if used := s.diskUse(); used <= budget {
		t.Errorf("with no limit the data directory takes %d bytes", used)
	}
	s.wantFailure(`topicfs mount other --data "$DATA" --read-only --max-bytes 1GiB`, 2, "cannot go with --read-only")
}

func TestRetentionBytesAloneKeepsAboutThatMuch(t *testing.T) {
	t.Parallel()
	const setLimit, fill = `echo retention.bytes=2MiB > ../config; `, `seq $((${n:=0} + 1)) $((n += 500000)) >> log; `
	for name, script := range map[string]string{"set first": setLimit + fill, "set later": fill + setLimit} {
		s := mounted(t)
		s.sh(`cd "$P"; ` + script + `
			for round in {0..8}; do
				echo clean > ctl; size=$(cat "$DATA"/t-0/*.log | wc -c)
				((size >= 2 << 20 && size <= (2 << 20) * 6 / 5)) || { echo "` + name + `: $size bytes"; false; }
				seq $(($(< start) + 1)) $n | cmp - log
				seq $((n + 1)) $((n += 25000)) >> log
			done`)
	}
	s := mounted(t)
	s.wantOutput(`cd "$P"; printf '%s\n' retention.bytes=1MiB segment.bytes=1GiB > ../config; seq 500000 >> log; echo clean > ctl; cat start`, "0\n")
}

func TestDeleteBeforeFreesAFullDiskOrSaysWhatWould(t *testing.T) {
	t.Parallel()
	s := onSmallDisk(t)
	s.sh(`seq 400000 >> "$P/log"; ` + fillDisk + `; echo delete-before 100000 > "$P/ctl"`)
	var offset int
	_, advice, _ := strings.Cut(readFile(t, s.mnt+"/.errors"), "deleting before offset 400000 frees all its ")
	if _, err := fmt.Sscanf(advice, "%d bytes, and before offset %d", new(int), &offset); err != nil {
		t.Fatalf(".errors holds %q", readFile(t, s.mnt+"/.errors"))
	}
	s.sh(`echo delete-before $1 > "$P/ctl"; seq 400001 500000 >> "$P/log"`, fmt.Sprint(offset))
	s.unmount()
	s.mount()
	s.wantOutput(fmt.Sprintf(`seq %d 500000 | cmp - "$P/log"`, offset+1), "")
}

func TestBudgetCountsWhatIsOnTheDisk(t *testing.T) {
	t.Parallel()
	s := withBudget(t)
	s.sh(`cd "$MNT"; echo cleanup.policy=compact > audit/config; mkdir flood/{1..3}; touch flood/1/cursors/c
		for i in {1..5}; do seq -f '%.0f	v' 30000 >> audit/log.kv; printf 'roll\nclean\n' > audit/0/ctl; seq 700000 >> flood/$((i % 3))/log; done
		cat flood/0/log.jsonl > /dev/null; echo delete-before end > flood/1/ctl; rmdir flood/{1,3}`)
	await(t, "the count and the disk to agree", func() bool {
		return series(t, readFile(t, s.mnt+"/.metrics"))["budget_used_bytes"] == series(t, s.sh(`
			find "$DATA" ! -name topicfs.out -printf '%y %s\n' | awk '{n += $1 == "d" ? 1 : int(($2 + 4095) / 4096)} END {print "# HELP topicfs_x x\ntopicfs_x", n * 4096}'`))["x"]
	})
}

func TestBudgetNeverTakesFromASmallTopicInVain(t *testing.T) {
	const flood = `head -c 40M < <(yes "$1") >> flood/0/log`
	for name, script := range map[string]string{
		"under snapshots":              flood + ` & while kill -0 $! 2> /dev/null; do topicfs snapshot . "$WORK/copy"; rm -r "$WORK/copy"; done; wait $!`,
		"beside many empty partitions": `mkdir -p empty/{0..150}; echo retention.ms=-1 > flood/config; ! ` + flood,
		"for a write that is refused": `topicfs reload . --max-bytes 0; echo retention.ms=-1 > flood/config; ` + flood + `
			topicfs reload . --max-bytes 16MiB; ! /bin/echo one >> audit/0/log`,
	} {
		t.Run(name, func(t *testing.T) {
			s := withBudget(t)
			s.sh(`cd "$MNT"; seq 1000 >> audit/0/log; `+script, strings.Repeat("x", 99))
			wantFile(t, s.mnt+"/audit/0/start", "0\n")
		})
	}
}

func TestNewBudgetCutsOldSegmentsOnlyInPart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.mount()
	s.wantOutput(`mkdir -p "$MNT"/t/{0,1}; cd "$MNT/t"; for i in {1..20}; do for p in 0 1; do seq -f %099.0f 3000 >> $p/log; done; done
		topicfs reload "$MNT" --max-bytes 16MiB; seq -f %099.0f 30000 >> 0/log
		for p in 0 1; do start=$(< $p/start); ((start <= 30000)) || echo "$p starts at $start"; done`, "")
}
