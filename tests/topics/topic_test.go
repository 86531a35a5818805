package topics

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

type timedLine struct {
	time int64
	text string
}

// mergeOf takes the earliest head each time, or the lowest partition's of several.
func mergeOf(partitions [][]timedLine) (lines []string) {
	for next := make([]int, len(partitions)); ; {
		best := -1
		for i, p := range partitions {
			if next[i] < len(p) && (best < 0 || p[next[i]].time < partitions[best][next[best]].time) {
				best = i
			}
		}
		if best < 0 {
			return lines
		}
		lines = append(lines, partitions[best][next[best]].text)
		next[best]++
	}
}

// fillTopic writes records whose times mostly rise, with ties, steps back, and a few large values.
func fillTopic(s *Site, random *rand.Rand, partitions, records int) [][]timedLine {
	s.Sh(`mkdir -p $(seq -f "$MNT/t/%.0f" 0 $1)`, fmt.Sprint(partitions-1))
	all := make([][]timedLine, partitions)
	for p := range partitions - 1 { // the last stays empty
		var jsonl strings.Builder
		clock := int64(1_700_000_000_000)
		for n := range records {
			clock += []int64{0, 0, 0, 1, 1, 7, 50}[random.IntN(7)]
			line := timedLine{clock, fmt.Sprintf("%d-%d %s", p, n, strings.Repeat("x", random.IntN(60)))}
			switch random.IntN(500) {
			case 0:
				line.text += strings.Repeat("L", 300_000*random.IntN(2)+20_000)
			case 1:
				line.time += 3000
			case 2, 3, 4, 5, 6, 7:
				line.time -= 5000
			}
			fmt.Fprintf(&jsonl, `{"timestamp":%d,"value":%q}`+"\n", line.time, line.text)
			line.text += "\n"
			all[p] = append(all[p], line)
		}
		AppendTo(s.T, fmt.Sprintf("%s/t/%d/log.jsonl", s.Mnt, p), jsonl.String())
	}
	return all
}

func TestTopicMergesByTimeAtEveryByte(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "retention.ms=-1", "--set", "segment.bytes=64KiB")
	random := rand.New(rand.NewPCG(*Seed, 3))
	partitions := fillTopic(s, random, 12, 2500)
	lines := mergeOf(partitions)
	want := strings.Join(lines, "")
	WantFile(t, s.Mnt+"/t/log", want)
	for _, name := range []string{"log", "log.jsonl", "log.kv", "log.stamped", "log.raw"} {
		whole, file := ReadFile(t, s.Mnt+"/t/"+name), Open(t, s.Mnt+"/t/"+name, os.O_RDONLY)
		if size := SizeOf(t, file); size != int64(len(whole)) {
			t.Fatalf("%s has the size %d, and %d bytes", name, size, len(whole))
		}
		for round := range 60 {
			if round == 30 {
				s.KillWorker()
			}
			at := random.IntN(len(whole))
			buffer := make([]byte, min(len(whole)-at, 1+random.IntN(20_000)))
			_, err := file.ReadAt(buffer, int64(at))
			Check(t, err)
			WantText(t, fmt.Sprint(name, " at ", at), string(buffer), whole[at:at+len(buffer)])
		}
	}
	for _, count := range []int{0, 1, 5, 777, len(lines), len(lines) + 1} {
		WantFile(t, fmt.Sprintf("%s/t/@-%d", s.Mnt, count), strings.Join(lines[max(0, len(lines)-count):], ""))
		WantFile(t, fmt.Sprintf("%s/t/@start..+%d", s.Mnt, count), strings.Join(lines[:min(count, len(lines))], ""))
	}
	WantFile(t, s.Mnt+"/t/@start..+777.follow", strings.Join(lines[:777], ""))
	const middle = 1_700_000_010_000
	WantFile(t, fmt.Sprint(s.Mnt, "/t/@start..ts=", middle), mergedBetween(partitions, 0, middle))
	WantFile(t, fmt.Sprint(s.Mnt, "/t/@ts=", middle), mergedBetween(partitions, middle, math.MaxInt64))
	WantFile(t, fmt.Sprint(s.Mnt, "/t/@ts=", middle, "..+2s"), ReadFile(t, fmt.Sprint(s.Mnt, "/t/@ts=", middle, "..", middle+2000)))

	for p := range 5 { // the others lack the cursor
		s.Sh(`echo $2 > "$MNT/t/$1/cursors/a.b"`, fmt.Sprint(p), fmt.Sprint(100*p))
		partitions[p] = partitions[p][100*p:]
	}
	WantFile(t, s.Mnt+"/t/@cursor=a.b", strings.Join(mergeOf(partitions), ""))
	s.WantOutput(`cd "$MNT/t"; cat log > "$WORK/want"; tac log | tac | cmp - "$WORK/want"; tail -n 5 log | cmp - <(tail -n 5 "$WORK/want")
		rsync log "$WORK/copy"; cmp "$WORK/copy" "$WORK/want"; tar -cf - log | tar -xOf - | cmp - "$WORK/want"; ls | grep -v '^[0-9]'; cat "$MNT/.errors" | grep -vc restarted || true`, "config\n0\n")
}

func TestTopicFormatsAndRefusals(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "retention.ms=-1")
	s.WantOutput(`cd "$MNT/t"; mkdir 11; echo '{"timestamp":1798192800123,"key":"k","value":"b"}' >> 11/log.jsonl
		printf '%s\n' '{"timestamp":1798192800000,"value":"a"}' '{"timestamp":1798192800124,"value":null}' >> 0/log.jsonl
		cat log.stamped 11/log.stamped; head -n 2 log.jsonl | tail -n 1; cat log.raw; echo; cat '@ts=2026-12-25 10:00:00 UTC..+100ms'
		mkdir -p ../u/0; cat log.jsonl >> ../u/log.jsonl; cat ../u/log.kv`,
		"2026-12-25T10:00:00.000Z\t0:0\ta\n2026-12-25T10:00:00.123Z\t11:0\tb\n2026-12-25T10:00:00.124Z\t0:1\t\n2026-12-25T10:00:00.123Z\t11:0\tb\n"+
			`{"partition":11,"offset":0,"timestamp":1798192800123,"key":"k","value":"b"}`+"\nab\na\n\ta\nk\tb\n\t\\N\n")
	for name, cause := range map[string]string{
		"@5": "offsets of its own", "@start..5": "offsets of its own", "@end.offset": "offsets of its own", "log.batches": "cannot be merged",
		"@cursor=none": "no cursor", "@start..+15m": "must start at ts=", "latest.batches": "line format", "@ts=10:00 CST": "ambiguous",
	} {
		s.WantFailure(fmt.Sprintf(`cat "$MNT/t/%s" || { tail -n 1 "$MNT/.errors"; false; }`, name), 1, cause)
	}
	for _, name := range []string{"log.raw", "log.stamped", "0/log.raw", "0/log.stamped", "latest.kv", "keys/k"} {
		s.WantFailure(`echo x >> "$MNT/t/`+name+`"`, 1, "Permission denied")
	}
	s.WantFailure(`echo x > "$MNT/t/log"`, 1, "not permitted")
}

func TestOpenTopicGrowsInOrderOfArrival(t *testing.T) {
	s := Mounted(t, "--set", "retention.ms=-1")
	s.Sh(`mkdir "$MNT/t/1"; echo first >> "$P/log"`)
	file, want := Open(t, s.Mnt+"/t/log", os.O_RDONLY), "first\n"
	followers := []func(string){s.Follow(`cat "$MNT/t/@start.follow"`), s.Follow(`tail -s 0.05 -n +1 -f "$MNT/t/log"`)}
	for round := range 4 {
		for _, follower := range followers {
			follower(want)
		}
		s.Sh(`cd "$MNT/t"; mkdir $(($1 + 2)); for p in 1 0 $(($1 + 2)) 1; do echo "{\"timestamp\":$((1000 - $1 - p)),\"value\":\"$1-$p\"}" >> $p/log.jsonl; done`, fmt.Sprint(round))
		want += fmt.Sprintf("%[1]d-1\n%[1]d-0\n%[1]d-%[2]d\n%[1]d-1\n", round, round+2)
		_, err := file.Seek(0, io.SeekStart)
		Check(t, err)
		WantText(t, "the open file", ReadRest(t, file), want)
		for _, follower := range followers {
			follower(want)
		}
		s.Sh(`echo roll > "$P/ctl"; echo delete-before end > "$P/ctl"`)
		s.Restart()
	}
	s.WantOutput(`head -n 2 "$MNT/t/log"`, "3-5\n2-4\n")
}

func TestTopicForgetsOnlyTheDistantOrderOfArrival(t *testing.T) {
	testenv.Slow(t, "it takes 200,000 writes")
	s := Mounted(t)
	s.Sh(`mkdir "$MNT/t/1"; echo first >> "$P/log"`)
	file, logs := Open(t, s.Mnt+"/t/log", os.O_RDONLY), []*os.File{Open(t, s.Path("log"), Appending), Open(t, s.Mnt+"/t/1/log", Appending)}
	WantText(t, "the start", ReadRest(t, file), "first\n")
	for round := range 200 {
		want := ""
		for n := range 1000 {
			line := fmt.Sprintln(round, n)
			Write(t, logs[n%2], line)
			want += line
		}
		WantText(t, "what arrived", ReadRest(t, file), want)
	}
	_, err := file.ReadAt(make([]byte, 6), 0)
	Check(t, err)
	_, err = file.ReadAt(make([]byte, 1), 6)
	WantErrno(t, "a read far back", err, syscall.ESTALE)
}

func TestTailOfATopicReadsLittle(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd "$MNT/t"; mkdir {1..7}; for i in {1..80}; do seq -f "$i %090.0f" 5000 >> log; done`)
	before := s.BytesRead()
	s.WantOutput(`tail -n 5 "$MNT/t/log" | cut -c 1-3,89-`, "80 04996\n80 04997\n80 04998\n80 04999\n80 05000\n")
	if read := s.BytesRead() - before; read > 8<<20 {
		t.Errorf("the daemon read %d bytes of 38 MB", read)
	}
}

func TestLinesToATopicKeepToOnePartitionAFile(t *testing.T) {
	s := Mounted(t)
	s.Sh(`mkdir "$MNT/t/5"`)
	first, second := Open(t, s.Mnt+"/t/log", Appending), Open(t, s.Mnt+"/t/log", Appending)
	Write(t, first, "a\nb")
	Write(t, second, "c\n")
	s.KillWorker()
	Write(t, first, "\nk\tv\n")
	Check(t, first.Close())
	WantFile(t, s.Path("log.kv"), "\ta\n\tb\n\tk\tv\n")
	WantFile(t, s.Mnt+"/t/5/log", "c\n")
	s.WantOutput(`stat -c %s "$MNT/t/log"`, "10\n")
	s.WantOutput(`mkdir "$MNT/none"; cd "$MNT/none"; cat log @start..end.follow latest; echo x >> log; cat 0/log`, "x\n")
}

func TestTopicFilesObeyEveryPartitionsMode(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT/t"; mkdir 1; printf 'k\tv\n' >> 1/log.kv`)
	reads := []string{"cat ../log", "cat ../log.jsonl", "stat ../@-1", "cat ../@start..end.follow", "ls ../keys", "cat ../keys/k", "stat ../latest.kv"}
	s.WantAllowed(Stranger, reads...)
	s.WantFailure(`cd "$MNT/t"; exec 3< @end.follow; mkdir 2; chmod 600 2/log; echo hidden >> 2/log; head -n 1 <&3`, 1, "Stale")
	s.WantDenied(Stranger, reads...)
	s.Sh(`cd "$MNT/t"; chown 1001:2000 ?/log; chmod 640 ?/log`)
	s.WantAllowed(LogReader, reads...)
	s.WantDenied(LogReader, "echo x >> ../log", "echo x >> log@1")
	s.WantAllowed(LogOwner, "echo x >> log@1", "echo x >> ../log")
}

func TestTopicFilesObeyEveryPartitionsDirectory(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT/t"; mkdir 1; printf 'k\tv\n' >> 1/log.kv; chmod 666 ?/log`)
	uses := []string{"cat ../log", "ls ../keys", "cat ../keys/k", "cat ../latest.kv", "echo x >> ../log", `printf 'k\tv\n' >> ../log.kv`}
	s.WantAllowed(Stranger, uses...)
	s.Sh(`chmod 700 "$MNT/t/1"`)
	s.WantDenied(Stranger, uses...)
}

func TestClosedPartitionStaysOutOfWhatWasOpenedBefore(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	dir := s.Mnt + "/t/"
	s.Sh(`chmod 600 "$P/log"`)
	Open(t, dir+"log", os.O_RDONLY) // a later open must not inherit these narrower rights
	s.Sh(`chmod 644 "$P/log"`)
	log, follower, keys := Open(t, dir+"log", os.O_RDONLY), Open(t, dir+"@end.follow", os.O_RDONLY), Open(t, dir+"keys", os.O_RDONLY)
	s.Sh(`cd "$MNT/t"; mkdir 1; chmod 600 1/log; printf 'k\thidden\n' >> 1/log.kv`)
	for range 2 {
		_, err := io.ReadAll(log)
		WantErrno(t, "log", err, syscall.ESTALE)
		_, err = follower.Read(make([]byte, 100))
		WantErrno(t, "a follower", err, syscall.ESTALE)
		_, err = keys.Readdirnames(-1)
		WantErrno(t, "keys", err, syscall.ESTALE)
		s.KillWorker()
	}
}

func TestTopicIsNeverEmptyToSendfile(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "busybox")
	s := Mounted(t)
	s.WantOutput(`cd "$MNT/t"; seq 3 >> log; busybox cat log log.kv latest.kv @start | wc -l`, "9\n")
}

func TestFollowerOfATopicCannotWaitForACount(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`cd "$MNT/t"; seq 3 >> log; cat @start..+3.follow`, "1\n2\n3\n")
	s.WantFailure(`cat "$MNT/t/@start..+4.follow" || { cat "$MNT/.errors"; false; }`, 1, "head")
}

func TestFileAsOneRecordRecipe(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`head -c 300000 /dev/urandom > photo.jpg; mkdir -p "$MNT/images/0"; echo before >> "$MNT/images/0/log"
		(`+strings.NewReplacer("photo.jpg", s.Dir+"/photo.jpg", "copy.jpg", s.Dir+"/copy.jpg").Replace(s.Recipe("A file as one record", 1)[0])+`); cmp photo.jpg copy.jpg`, "")
}
