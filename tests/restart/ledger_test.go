package restart

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// An encoding gives the bytes that append count records, from the nth on.
type encoding func(writer, n, count int) []byte

// asLines encodes each record as a line. The format's arguments are the writer, n and the value.
func asLines(format string) encoding {
	return func(writer, n, count int) (text []byte) {
		for i := n; i < n+count; i++ {
			text = fmt.Appendf(text, format+"\n", writer, i, EntryValue(writer, i))
		}
		return text
	}
}

// ledgerTopic is one write path under test.
type ledgerTopic struct {
	name, file          string
	partitions, writers int
	config              string
	encode              encoding
	spread              bool // a writer's records go to all partitions
	reopens             bool // each record is the unfinished line of a file of its own

	written  [2]atomic.Int64 // by writer, the records that were acknowledged
	followed []*transcript   // by partition
	merged   transcript      // of all partitions, if there are several
}

// transcript is what a follower has read.
type transcript struct {
	bytes.Buffer
	lines atomic.Int64
}

func (t *transcript) follow(file *os.File, size int) error {
	for buffer := make([]byte, size); ; {
		n, err := file.Read(buffer)
		t.Write(buffer[:n])
		t.lines.Add(int64(bytes.Count(buffer[:n], []byte("\n"))))
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

const churn = "churn"

func ledgerTopics() []*ledgerTopic {
	plain, keyed := asLines("%[3]s"), asLines("%d\t%[3]s")
	// The test goes on until retention has deleted something, so a short run needs a lower limit.
	trimming := testenv.Scaled("retention.bytes=64KiB\nsegment.bytes=16KiB", "retention.bytes=512KiB")
	return []*ledgerTopic{
		{name: "plain", file: "0/log", partitions: 1, writers: 2, encode: plain},
		{name: "synced", file: "0/log", partitions: 1, writers: 1, encode: plain, config: "flush.ms=0\ncompression.type=lz4"},
		{name: "closed", file: "0/log", partitions: 1, writers: 1, encode: plain, reopens: true},
		{name: "jsonl", file: "0/log.jsonl", partitions: 1, writers: 1, encode: asLines(`{"value":"%[3]s"}`)},
		{name: "batches", file: "0/log.batches", partitions: 1, writers: 2, encode: AsBatches},
		{name: "replica", file: "0/log.replica", partitions: 1, writers: 1, encode: AsBatches},
		{name: "conditional", file: "0/log@0", partitions: 1, writers: 1, encode: plain, config: "flush.ms=10"},
		{name: "whole", file: "log", partitions: 3, writers: 2, encode: plain},
		{name: "routed", file: "log.kv", partitions: 3, writers: 2, encode: keyed},
		{name: "spread", file: "log.jsonl", partitions: 3, writers: 2, encode: asLines(`{"value":"%[3]s"}`), spread: true},
		{name: "packed", file: "0/log", partitions: 1, writers: 2, encode: plain, config: "compression.type=zstd\nsegment.bytes=6KiB"},
		{name: "trimmed", file: "0/log", partitions: 1, writers: 1, encode: plain, config: trimming},
		{
			name: "compacted", file: "0/log.kv", partitions: 1, writers: 1, encode: asLines("%d-%d\t%s\nsame\t" + churn),
			config: "cleanup.policy=compact\nmin.cleanable.dirty.ratio=0.1\nsegment.bytes=64KiB",
		},
	}
}

// write appends until done, in calls that end anywhere in a line or a batch. It writes only while
// allowed says so, which keeps the logs small.
func (topic *ledgerTopic) write(path string, writer int, random *rand.Rand, allowed func() bool) error {
	largeOneIn := testenv.Scaled(500, 2500)
	file, err := os.OpenFile(path, Appending, 0)
	for n := 0; err == nil && allowed(); topic.written[writer].Store(int64(n)) {
		if topic.reopens {
			_, err = file.WriteString(EntryValue(writer, n))
			if err == nil {
				err = file.Close()
			}
			n++
			if err == nil {
				file, err = os.OpenFile(path, Appending, 0)
			}
			continue
		}
		count := 1 + random.IntN(8)
		if random.IntN(largeOneIn) == 0 && topic.config == "" {
			count = 15000 // the kernel cuts this into several requests
		}
		data := topic.encode(writer, n, count)
		cut := random.IntN(min(len(data), 400))
		_, err = file.Write(data[:cut])
		if err == nil {
			_, err = file.Write(data[cut:])
		}
		n += count
	}
	return errors.Join(err, file.Close())
}

// check wants each acknowledged record once, and in order.
func (topic *ledgerTopic) check(t *testing.T, dir string) {
	seen := make([]map[int]bool, topic.writers)
	for partition, followed := range topic.followed {
		log := strings.ReplaceAll(ReadFile(t, fmt.Sprintf("%s/%d/log", dir, partition)), churn+"\n", "")
		all := strings.ReplaceAll(followed.String(), churn+"\n", "")
		if topic.name == "trimmed" {
			log = all[:max(0, len(all)-len(log))] + log
		}
		WantText(t, fmt.Sprint("what the follower of ", topic.name, "/", partition, " read"), all, log)
		last := []int{-1, -1}
		for line := range strings.Lines(all) {
			var writer, n int
			if _, err := fmt.Sscanf(line, "%d %d", &writer, &n); err != nil || line != EntryValue(writer, n)+"\n" {
				t.Fatalf("%s has %q, which nobody wrote", topic.name, line)
			}
			if seen[writer] == nil {
				seen[writer] = map[int]bool{}
			}
			if seen[writer][n] || n < last[writer] || n != last[writer]+1 && !topic.spread {
				t.Fatalf("in %s, record %d of writer %d follows record %d, or is there twice", topic.name, n, writer, last[writer])
			}
			seen[writer][n], last[writer] = true, n
		}
	}
	if topic.partitions > 1 {
		sorted := func(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }
		WantText(t, "what the follower of all "+topic.name+" read", sorted(topic.merged.String()), sorted(ReadFile(t, dir+"/log")))
	}
	for writer := range topic.writers {
		if want := int(topic.written[writer].Load()); len(seen[writer]) != want || want == 0 {
			t.Errorf("%s has %d records of writer %d, and %d were acknowledged", topic.name, len(seen[writer]), writer, want)
		}
	}
}

func TestLedgerThroughKillsAndReloads(t *testing.T) {
	s := NewSite(t)
	s.WithoutRaceDetector() // The detector would make 300 starts take minutes.
	s.Mount("--set", "segment.bytes=256KiB", "--set", "flush.ms=50", "--set", "retention.ms=-1", "--check-interval", "10ms")
	topics := ledgerTopics()
	for _, topic := range topics {
		s.Sh(`mkdir "$MNT/$1"; cd "$MNT/$1"; mkdir $(seq 0 $2); echo "$3" > config`, topic.name, fmt.Sprint(topic.partitions-1), topic.config)
	}
	var writers, followers sync.WaitGroup
	var done atomic.Bool
	var calls, limit atomic.Int64
	maxLag := testenv.Scaled[int64](200, 500)
	for i, topic := range topics {
		dir := s.Mnt + "/" + topic.name
		for partition := range topic.partitions {
			followed := new(transcript)
			topic.followed = append(topic.followed, followed)
			path := fmt.Sprintf("%s/%d/log.follow", dir, partition)
			file, size := Open(t, path, os.O_RDONLY), 1<<20
			if i%2 == 0 { // these wait in Go's poller, and stop in the middle of records
				var err error
				file, err = os.Open(path)
				Check(t, err)
				size = 3001
			}
			followers.Go(func() {
				if err := errors.Join(followed.follow(file, size), file.Close()); err != nil {
					t.Errorf("following %s: %v", path, err)
				}
			})
		}
		if topic.partitions > 1 {
			file := Open(t, dir+"/log.follow", os.O_RDONLY)
			followers.Go(func() {
				if err := errors.Join(topic.merged.follow(file, 3001), file.Close()); err != nil {
					t.Errorf("following %s: %v", dir, err)
				}
			})
		}
		for writer := range topic.writers {
			random := rand.New(rand.NewPCG(*Seed, uint64(2*i+writer)))
			writers.Go(func() {
				err := topic.write(dir+"/"+topic.file, writer, random, func() bool {
					if topic.name == "trimmed" { // retention must not overtake the follower
						Await(t, "the follower", func() bool { return topic.written[0].Load()-topic.followed[0].lines.Load() < maxLag || t.Failed() })
					}
					// Stopping until the next restart keeps the logs, and so the test, short.
					Await(t, "a restart", func() bool { return calls.Load() < limit.Load() || done.Load() })
					calls.Add(1)
					return !done.Load()
				})
				if err != nil {
					t.Errorf("writing to %s: %v", topic.name, err)
				}
			})
		}
	}
	defer func() { done.Store(true); writers.Wait() }()

	random := rand.New(rand.NewPCG(*Seed, 100))
	isCleaned := func() bool {
		packed, _ := filepath.Glob(s.Data + "/packed-0/*.lineage")
		return stats(s, "trimmed").Start > 0 && stats(s, "compacted").Cleaner.CompactedTo > 0 && len(packed) > 1
	}
	rounds := testenv.Scaled(30, 300)
	for round := 0; !t.Failed() && (round < rounds || !isCleaned()); round++ {
		moment := calls.Load() + random.Int64N(100)
		for limit.Store(moment + 100); calls.Load() < moment && !t.Failed(); {
			s.FindDaemon()
		}
		switch random.IntN(5) {
		case 0:
			AppendOver(t, s.Mnt+"/.daemon", "reload\n")
			s.FindDaemon()
		case 1:
			killWorkerAndItsSuccessor(s, random)
		default:
			s.KillWorker()
		}
	}
	done.Store(true)
	writers.Wait()
	AppendOver(t, s.Mnt+"/.daemon", "end-streams\n")
	followers.Wait()
	for _, topic := range topics {
		topic.check(t, s.Mnt+"/"+topic.name)
	}
	s.WantOutput(`grep -v -e 'worker was restarted' -e 'cut a torn tail' "$MNT/.errors" || true`, "")
}

// killWorkerAndItsSuccessor kills the worker, and then the next one at a random point of its start-up.
func killWorkerAndItsSuccessor(s *Site, random *rand.Rand) {
	first := s.Worker
	Check(s.T, syscall.Kill(first, syscall.SIGKILL))
	for looks := 1 + random.IntN(8); looks > 0; {
		for _, pid := range s.Children("worker") {
			if pid != first {
				s.Worker, looks = pid, looks-1
			}
		}
	}
	s.KillWorker()
}
