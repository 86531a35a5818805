package mount

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestSegmentsAreListedOnlyInTheirDirectory(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`cd "$P"; ls segments; printf 'a\t1\nb\t2\n' >> log.kv; echo roll > ctl; echo 3 >> log
		ls; ls segments; tail -n 9 segments.kv/*; stat -c %a segments segments/*0
		for f in "" .kv .jsonl .batches; do cat segments$f/* | cmp - log$f; done`,
		"00000000000000000000\ncursors\nend\nlog\nstart\nstats\n00000000000000000000\n00000000000000000002\n"+
			"==> segments.kv/00000000000000000000 <==\na\t1\nb\t2\n\n==> segments.kv/00000000000000000002 <==\n\t3\n755\n444\n")
	for _, name := range []string{"segments/0", "segments/00000000000000000001", "segments/+0000000000000000000", "segments/-0000000000000000001", "segments.text", "segments."} {
		_, err := os.Stat(s.Path(name))
		WantErrno(t, name, err, syscall.ENOENT)
	}
	s.WantFailure(`echo x >> "$P/segments/00000000000000000002"`, 1, "Permission denied")
	s.WantFailure(`rm -f "$P/segments/00000000000000000000"`, 1, "not permitted")
	s.WantFailure(`mknod "$P/segments/00000000000000000009" p`, 1, "not permitted")
}

func TestOpenSegmentGrowsUntilItsRoll(t *testing.T) {
	s := Mounted(t)
	file := Open(t, s.Path("segments/00000000000000000000"), os.O_RDONLY)
	s.Sh(`echo one >> "$P/log"`)
	s.KillWorker()
	s.Sh(`cd "$P"; echo two >> log; echo roll > ctl; echo three >> log`)
	WantText(t, "its start", ReadExactly(t, file, 2), "on")
	s.Sh(`echo delete-before end > "$P/ctl"`)
	s.KillWorker()
	WantText(t, "the rest", ReadRest(t, file), "e\ntwo\n")
}

func TestBytesNeverMoveUnderOneInodeNumber(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "segment.bytes=2KiB", "--set", "cleanup.policy=compact")
	random, records := rand.New(rand.NewPCG(*Seed, 2)), 0
	seen := map[uint64]string{}
	look := func() (numbers string) {
		for _, format := range []string{"", ".jsonl"} {
			entries, err := os.ReadDir(s.Path("segments" + format))
			Check(t, err)
			all := ""
			for _, entry := range entries {
				path := s.Path("segments" + format + "/" + entry.Name())
				var st syscall.Stat_t
				Check(t, syscall.Stat(path, &st))
				text := ReadFile(t, path)
				if !strings.HasPrefix(text, seen[st.Ino]) || int64(len(text)) != st.Size {
					t.Fatalf("%s had %q, and now has %q with the size %d", path, seen[st.Ino], text, st.Size)
				}
				seen[st.Ino], all, numbers = text, all+text, fmt.Sprintln(numbers, st.Ino)
			}
			WantText(t, "all segments", all, ReadFile(t, s.Path("log"+format)))
		}
		return numbers
	}
	for range testenv.Scaled(80, 800) {
		var same func()
		before := look()
		switch random.IntN(10) {
		case 0:
			same = func() { s.Unmount(); s.Mount() }
		case 1:
			same = s.Restart
		case 2:
			s.Sh(`cd "$P"; echo delete-before $(($(< start) + ($(< end) - $(< start)) / 3)) > ctl`)
			continue
		case 3:
			s.Sh(`printf 'roll\nclean\n' > "$P/ctl"`)
			continue
		case 4:
			if random.IntN(4) == 0 {
				s.Sh(`echo delete-before end > "$P/ctl"; rmdir "$P"; mkdir "$P"`)
			}
			continue
		default:
			var lines string
			for range 1 + random.IntN(80) {
				records++
				lines += fmt.Sprintf("%d\t%d\n", random.IntN(100), records)
			}
			AppendTo(t, s.Path("log.kv"), lines)
			continue
		}
		same()
		WantText(t, "the inode numbers", look(), before)
	}
}

func TestRetentionLeavesTheOtherSegmentsTheirNumbers(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`cd "$P"; for i in 1 2 3; do echo $i >> log; echo roll > ctl; done; before=$(ls -i segments | tail -n 3)
		echo delete-before 1 > ctl; test "$(ls -i segments)" = "$before"; stat -c '%i %n' segments/* | sed 's,segments/,,' | diff -b - <(ls -i segments | sed 's/^ *//')`, "")
}

func TestSavingAnIndexLeavesThePartitionsTime(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`echo x >> "$P/log"; touch -d 2001-01-01 "$DATA/t-0"; test "$(stat --cached=never -c %y "$P")" = "$(stat -c %y "$P/log")"`, "")
}
