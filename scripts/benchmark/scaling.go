package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// These rows do some work, and beside it a tenth as much.

func tenfold(full int, prepare func(amount int) func() float64) contenders {
	return contenders{topicfs: prepare(full), aTenth: prepare(max(1, full/10))}
}

func longLine(size int) []byte { return append(bytes.Repeat([]byte{'x'}, size-1), '\n') }

func lastLine(l *lab) contenders {
	return tenfold(l.scaled(20_000_000), func(size int) func() float64 {
		p := l.mount().newTopic("max.message.bytes=64MiB")
		line := longLine(size)
		appendTo(p.log(), line)
		p.sync()
		return func() float64 {
			var output string
			seconds := timed(func() { output = l.run("tail", "-n1", p.log()) })
			wantBytes("tail", []byte(output), line)
			return seconds
		}
	})
}

// readingInTurn has one process take a line from each of several logs in turn.
func readingInTurn(l *lab) contenders {
	lines := l.corpus().first(l.scaled(40_000))
	return tenfold(20, func(count int) func() float64 {
		var logs []string
		for range count {
			p := l.mount().newTopic("max.message.bytes=64MiB")
			appendTo(p.file("log.batches"), oneBatch(lines))
			logs = append(logs, p.log())
		}
		return func() float64 {
			var output string
			seconds := timed(func() { output = l.run("paste", logs...) })
			if len(output) != count*len(lines) {
				failf("paste printed %d bytes, not %d", len(output), count*len(lines))
			}
			return seconds
		}
	})
}

// oneBatch encodes lines as a single batch, as a Kafka producer with a large batch.size would.
func oneBatch(lines []byte) []byte {
	const lengthEnds, checksumAt, checksumEnds = 12, 17, 21
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{Magic: 2, FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	for line := range bytes.Lines(lines) {
		r := kmsg.Record{OffsetDelta: batch.NumRecords, Value: line[:len(line)-1]}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		batch.Records = r.AppendTo(batch.Records)
		batch.LastOffsetDelta = batch.NumRecords
		batch.NumRecords++
	}
	batch.Length = int32(len(batch.AppendTo(nil)) - lengthEnds)
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[checksumAt:], crc32.Checksum(raw[checksumEnds:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

// newDaemonInMemory keeps its store on a tmpfs. On a disk, making partitions
// measures little but the filesystem's own syncs and its search for free inodes.
func (l *lab) newDaemonInMemory() *daemon {
	d := &daemon{lab: l, mountpoint: l.mkdir("mount"), data: must(os.MkdirTemp("/dev/shm", "topicfs-bench-"))}
	l.atClose(func() { check(os.RemoveAll(d.data)) })
	d.start()
	return d
}

// manyPartitions makes each with a mode, which is stored if it is stricter than the umask.
func (d *daemon) manyPartitions(count int, mode os.FileMode) {
	for number := range count {
		check(os.MkdirAll(fmt.Sprint(d.mountpoint, "/many/", number), mode))
	}
}

func makingPartitions(mode os.FileMode) func(*lab) contenders {
	return func(l *lab) contenders {
		return tenfold(l.scaled(10_000), func(count int) func() float64 {
			return func() float64 {
				d := l.newDaemonInMemory()
				defer func() {
					d.stop()
					check(os.RemoveAll(d.data))
				}()
				return timed(func() { d.manyPartitions(count, mode) })
			}
		})
	}
}

func statusOfPartitions(l *lab) contenders {
	return tenfold(l.scaled(10_000), func(count int) func() float64 {
		d := l.withPartitions(count)
		return func() float64 {
			var table string
			seconds := timed(func() { table = l.run(l.binary, "status", d.mountpoint) })
			if lines := strings.Count(table, "\n"); lines != count+1 {
				failf("status printed %d lines for %d partitions", lines, count)
			}
			return seconds
		}
	})
}

func metricsOfPartitions(l *lab) contenders {
	return tenfold(l.scaled(10_000), func(count int) func() float64 {
		d := l.withPartitions(count)
		return func() float64 {
			l.pause(time.Second) // A scrape within a second of the last would get the same page again.
			var page string
			seconds := timed(func() { page = l.run("cat", d.mountpoint+"/.metrics") })
			if series := strings.Count(page, "\ntopicfs_end_offset{"); series != count {
				failf(".metrics has %d ends for %d partitions", series, count)
			}
			return seconds
		}
	})
}

// routedEcho times one keyed line to a topic, which should cost the same with ten times the partitions.
func routedEcho(l *lab) contenders {
	return atTwoSizes(l.scaled(10_000), func(count int) func() float64 {
		log := l.withPartitions(count).partition("many", 0).file("../log.kv")
		return func() float64 {
			return mean(timeEach(500, func(int) { appendTo(log, []byte("key\tvalue\n")) }))
		}
	})
}

// withPartitions returns a daemon that rows share, whose topic "many" has so many partitions.
func (l *lab) withPartitions(count int) *daemon {
	if l.crowded[count] == nil {
		l.crowded[count] = l.newDaemonInMemory()
		l.crowded[count].manyPartitions(count, 0o777)
	}
	return l.crowded[count]
}

func openAll(path string, count int) (fds []int, closeAll func()) {
	for range count {
		fds = append(fds, open(path, syscall.O_RDONLY))
	}
	return fds, func() {
		for _, fd := range fds {
			closeFile(fd)
		}
	}
}

// rollsUnderFollowers has one open file hold deleted segments, while followers
// pass from segment to segment.
func rollsUnderFollowers(l *lab) contenders {
	const heldSegments, rolls = 100, 10
	line := l.corpus().first(1)
	return tenfold(l.scaled(1000), func(followers int) func() float64 {
		return func() float64 {
			p := l.mount().newTopic()
			roll := func() {
				appendTo(p.log(), line)
				p.command("roll")
			}
			for range heldSegments {
				roll()
			}
			defer closeFile(open(p.log(), syscall.O_RDONLY))
			p.discard()
			fds, closeAll := openAll(p.file("@end.follow"), followers)
			defer closeAll()
			return mean(timeEach(rolls, func(int) {
				roll()
				for _, fd := range fds {
					wantBytes("a follower", fill(fd, make([]byte, len(line))), line)
				}
			}))
		}
	})
}

// afterRestart returns the worker's peak memory during read. It restarts the daemon first, to leave out
// the memory that writing took.
func (d *daemon) afterRestart(read func()) (peakBytes float64) {
	d.stop()
	d.start()
	read()
	return procBytes(fmt.Sprintf("/proc/%d/status", d.worker()), "VmHWM")
}

func memoryOfIdleReaders(l *lab) contenders {
	d := l.newDaemon()
	line := longLine(1_000_000)
	count := l.scaled(500)
	defer d.stop()
	p := d.newTopic()
	for range count {
		appendTo(p.log(), line)
	}
	peak := d.afterRestart(func() {
		for offset := range count {
			fd := open(p.file(fmt.Sprint("@", offset)), syscall.O_RDONLY)
			defer closeFile(fd)
			wantBytes("an idle reader", fill(fd, make([]byte, 100)), line[:100])
		}
	})
	return contenders{topicfs: func() float64 { return peak }}
}

func memoryOfInflatingReaders(l *lab) contenders {
	d := l.newDaemon()
	line := longLine(l.scaled(60_000_000))
	p := d.newTopic("max.message.bytes=64MiB", "compression.type=gzip")
	appendTo(p.log(), line)
	return tenfold(20, func(readers int) func() float64 {
		return func() float64 {
			return d.afterRestart(func() {
				const script = `for i in $(seq $1); do cat "$2" | wc -c & done; wait`
				sizes := l.run("sh", "-c", script, "sh", fmt.Sprint(readers), p.log())
				wantBytes("the sizes read", []byte(sizes), bytes.Repeat(fmt.Appendln(nil, len(line)), readers))
			})
		}
	})
}
