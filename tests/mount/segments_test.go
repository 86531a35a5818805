package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestSegmentsAreListedOnlyInTheirDirectory(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.wantOutput(`cd "$P"; ls segments; printf 'a\t1\nb\t2\n' >> log.kv; echo roll > ctl; echo 3 >> log
		ls; ls segments; tail -n 9 segments.kv/*; stat -c %a segments segments/*0
		for f in "" .kv .jsonl .batches; do cat segments$f/* | cmp - log$f; done`,
		"00000000000000000000\ncursors\nend\nlog\nstart\nstats\n00000000000000000000\n00000000000000000002\n"+
			"==> segments.kv/00000000000000000000 <==\na\t1\nb\t2\n\n==> segments.kv/00000000000000000002 <==\n\t3\n755\n444\n")
	for _, name := range []string{"segments/0", "segments/00000000000000000001", "segments/+0000000000000000000", "segments/-0000000000000000001", "segments.text", "segments."} {
		_, err := os.Stat(s.path(name))
		wantErrno(t, name, err, syscall.ENOENT)
	}
	s.wantFailure(`echo x >> "$P/segments/00000000000000000002"`, 1, "Permission denied")
	s.wantFailure(`rm -f "$P/segments/00000000000000000000"`, 1, "not permitted")
	s.wantFailure(`mknod "$P/segments/00000000000000000009" p`, 1, "not permitted")
}

func TestOpenSegmentGrowsUntilItsRoll(t *testing.T) {
	s := mounted(t)
	file := open(t, s.path("segments/00000000000000000000"), os.O_RDONLY)
	s.sh(`echo one >> "$P/log"`)
	s.killWorker()
	s.sh(`cd "$P"; echo two >> log; echo roll > ctl; echo three >> log`)
	wantText(t, "its start", readExactly(t, file, 2), "on")
	s.sh(`echo delete-before end > "$P/ctl"`)
	s.killWorker()
	wantText(t, "the rest", readRest(t, file), "e\ntwo\n")
}

func TestBytesNeverMoveUnderOneInodeNumber(t *testing.T) {
	s := mounted(t, "--set", "segment.bytes=2KiB", "--set", "cleanup.policy=compact")
	random, records := rand.New(rand.NewPCG(*seed, 2)), 0
	seen := map[uint64]string{}
	look := func() (numbers string) {
		for _, format := range []string{"", ".jsonl"} {
			entries, err := os.ReadDir(s.path("segments" + format))
			check(t, err)
			all := ""
			for _, entry := range entries {
				path := s.path("segments" + format + "/" + entry.Name())
				var st syscall.Stat_t
				check(t, syscall.Stat(path, &st))
				text := readFile(t, path)
				if !strings.HasPrefix(text, seen[st.Ino]) || int64(len(text)) != st.Size {
					t.Fatalf("%s had %q, and now has %q with the size %d", path, seen[st.Ino], text, st.Size)
				}
				seen[st.Ino], all, numbers = text, all+text, fmt.Sprintln(numbers, st.Ino)
			}
			wantText(t, "all segments", all, readFile(t, s.path("log"+format)))
		}
		return numbers
	}
	for range scaled(80, 800) {
		var same func()
		before := look()
		switch random.IntN(10) {
		case 0:
			same = func() { s.unmount(); s.mount() }
		case 1:
			same = s.restart
		case 2:
			s.sh(`cd "$P"; echo delete-before $(($(< start) + ($(< end) - $(< start)) / 3)) > ctl`)
			continue
		case 3:
			s.sh(`printf 'roll\nclean\n' > "$P/ctl"`)
			continue
		case 4:
			if random.IntN(4) == 0 {
				s.sh(`echo delete-before end > "$P/ctl"; rmdir "$P"; mkdir "$P"`)
			}
			continue
		default:
			var lines string
			for range 1 + random.IntN(80) {
				records++
				lines += fmt.Sprintf("%d\t%d\n", random.IntN(100), records)
			}
			appendTo(t, s.path("log.kv"), lines)
			continue
		}
		same()
		wantText(t, "the inode numbers", look(), before)
	}
}

func TestRetentionLeavesTheOtherSegmentsTheirNumbers(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.wantOutput(`cd "$P"; for i in 1 2 3; do echo $i >> log; echo roll > ctl; done; before=$(ls -i segments | tail -n 3)
		echo delete-before 1 > ctl; test "$(ls -i segments)" = "$before"; stat -c '%i %n' segments/* | sed 's,segments/,,' | diff -b - <(ls -i segments | sed 's/^ *//')`, "")
}

func TestSavingAnIndexLeavesThePartitionsTime(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.wantOutput(`echo x >> "$P/log"; touch -d 2001-01-01 "$DATA/t-0"; test "$(stat --cached=never -c %y "$P")" = "$(stat -c %y "$P/log")"`, "")
}
