package restart

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// ledger counts one writer's lines. All that were acknowledged must be stored, and no more than were sent.
type ledger struct{ acknowledged, sent int }

const ledgerKeys = 7

func ledgerLine(writer, n int) string {
	return fmt.Sprintf("%d-%d\t%d %d %s\n", writer, n%ledgerKeys, writer, n, strings.Repeat("x", n*37%300))
}

// writeUntilFailure appends a few lines at a time.
func (l *ledger) writeUntilFailure(file *os.File, writer int, writes *atomic.Int64) error {
	for {
		var lines string
		for range 1 + l.sent%3 {
			lines += ledgerLine(writer, l.sent)
			l.sent++
		}
		if _, err := file.WriteString(lines); err != nil {
			return err
		}
		l.acknowledged = l.sent
		writes.Add(1)
	}
}

// settle checks the stored lines against the ledgers, and has each go on after
// its last stored line. With compaction only each key's last line must be there.
func settle(t *testing.T, stored string, ledgers []ledger, compacted bool) {
	t.Helper()
	next, seen := make([]int, len(ledgers)), map[[2]int]bool{}
	for line := range strings.Lines(stored) {
		var writer, n int
		_, value, _ := strings.Cut(line, "\t")
		if _, err := fmt.Sscanf(value, "%d %d", &writer, &n); err != nil || line != ledgerLine(writer, n) {
			t.Fatalf("nobody wrote %q", line)
		}
		if n < next[writer] || n > next[writer] && !compacted {
			t.Fatalf("writer %d has line %d where %d is due", writer, n, next[writer])
		}
		next[writer], seen[[2]int{writer, n}] = n+1, true
	}
	for writer, l := range ledgers {
		if next[writer] < l.acknowledged || next[writer] > l.sent {
			t.Fatalf("writer %d has %d lines stored, with %d acknowledged and %d sent", writer, next[writer], l.acknowledged, l.sent)
		}
		for n := max(0, next[writer]-ledgerKeys); n < next[writer]; n++ {
			if !seen[[2]int{writer, n}] {
				t.Fatalf("line %d of writer %d is gone, though it is its key's last", n, writer)
			}
		}
		ledgers[writer] = ledger{next[writer], next[writer]}
	}
}

func stats(s *Site, topic string) (stats struct {
	Start   int64
	Cleaner struct {
		CompactedTo int64 `json:"compacted_to"`
	}
}) {
	Check(s.T, json.Unmarshal([]byte(ReadFile(s.T, s.Mnt+"/"+topic+"/0/stats")), &stats))
	return stats
}

func TestKillsUnderWritersAndTheCleaner(t *testing.T) {
	random := rand.New(rand.NewPCG(*Seed, 0))
	for range testenv.Scaled(1, 10) { // starting afresh keeps the check of every line short
		t.Run("", func(t *testing.T) { killRepeatedly(t, random, testenv.Scaled(3, 20)) })
	}
}

func killRepeatedly(t *testing.T, random *rand.Rand, kills int) {
	flags := []string{"--set", "segment.bytes=8KiB", "--set", "flush.ms=20", "--check-interval", "10ms"}
	s := NewSite(t)
	s.Mount(flags...)
	s.Sh(`cd "$MNT"; mkdir -p {kept,compacted,trimmed}/0
		printf '%s\n' cleanup.policy=compact min.cleanable.dirty.ratio=0 > compacted/config
		echo retention.bytes=16KiB > trimmed/config`)
	ledgers := map[string][]ledger{"kept": make([]ledger, 3), "compacted": make([]ledger, 2), "trimmed": make([]ledger, 1)}
	for kill := range kills {
		var writers sync.WaitGroup
		var writes atomic.Int64
		var killed atomic.Bool
		for topic, group := range ledgers {
			for writer := range group {
				file := Open(t, s.Mnt+"/"+topic+"/0/log.kv", Appending)
				writers.Go(func() {
					if err := group[writer].writeUntilFailure(file, writer, &writes); !killed.Load() {
						t.Errorf("a write to %s failed before the kill: %v", topic, err)
					}
					_ = file.Close()
				})
			}
		}
		moment := 50 + random.Int64N(400)
		Await(t, "the writers", func() bool { return writes.Load() > moment || t.Failed() })
		if kill == kills-1 { // The other checks would pass even if the cleaner never ran.
			Await(t, "retention and compaction", func() bool {
				return stats(s, "trimmed").Start > 0 && stats(s, "compacted").Cleaner.CompactedTo > 0 || t.Failed()
			})
		}
		killed.Store(true)
		s.EndDaemon(syscall.SIGKILL)
		writers.Wait()
		s.Mount(flags...)
		for topic, group := range ledgers {
			if topic != "trimmed" {
				settle(t, ReadFile(t, s.Mnt+"/"+topic+"/0/log.kv"), group, topic == "compacted")
				continue
			}
			stored := ReadFile(t, s.Mnt+"/trimmed/0/log.kv")
			var deleted strings.Builder
			var end int
			_, err := fmt.Sscan(ReadFile(t, s.Mnt+"/trimmed/0/end"), &end)
			Check(t, err)
			for n := range end - strings.Count(stored, "\n") {
				deleted.WriteString(ledgerLine(0, n))
			}
			if deleted.Len() > 0 && len(stored) < 8<<10 {
				t.Fatalf("retention left only %d bytes", len(stored))
			}
			settle(t, deleted.String()+stored, group, false)
		}
	}
	s.Unmount()
}
