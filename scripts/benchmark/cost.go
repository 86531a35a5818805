package main

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// These rows do the same work in a store and in one a tenth of its size. It should cost the same in both.

func atTwoSizes(full int, prepare func(size int) func() float64) contenders {
	return contenders{topicfs: prepare(full), tenthOfTheSize: prepare(max(1, full/10))}
}

// follow starts `consume --follow` on a topic. It returns the process, and a way to wait for its next line.
func (l *lab) follow(topic string) (pid int, next func() []byte) {
	cmd := exec.CommandContext(l.ctx, l.binary, "consume", "--cursor", "follower", "--follow", topic)
	lines := bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	l.atClose(func() {
		_ = cmd.Process.Kill() // It may have exited already.
		_ = cmd.Wait()
	})
	return cmd.Process.Pid, func() []byte { return must(lines.ReadBytes('\n')) }
}

func oneRecordToAFollower(l *lab) contenders {
	line := l.corpus().line(0)
	return atTwoSizes(l.scaled(1000), func(partitions int) func() float64 {
		d := l.newDaemonInMemory()
		d.manyPartitions(partitions, 0o777)
		last := d.partition("many", partitions-1)
		_, next := l.follow(last.file(".."))
		return func() float64 {
			return median(timeEach(100, func(int) {
				appendTo(last.log(), line)
				wantBytes("a follower", next(), line)
			}))
		}
	})
}

// idleFollowers gives the CPU that the daemon and eight consumers use, once these have had time to settle.
func idleFollowers(l *lab) contenders {
	d := l.newDaemonInMemory()
	d.manyPartitions(l.scaled(300), 0o777)
	pids := d.processes()
	for range 8 {
		pid, _ := l.follow(d.mountpoint + "/many")
		pids = append(pids, pid)
	}
	l.awaitQuiet(pids)
	return contenders{topicfs: func() float64 { return l.idleCPU(pids) }}
}

// awaitQuiet lets consumers make their first visit to every partition, which takes seconds on a slow host.
// It gives up after half a minute, so that those which never rest are measured all the same.
func (l *lab) awaitQuiet(pids []int) {
	const busyShare = 0.01
	for range 30 {
		before := cpuSeconds(pids)
		l.pause(time.Second)
		if cpuSeconds(pids)-before < busyShare {
			return
		}
	}
}

func lastOfATopic(l *lab) contenders {
	line := l.corpus().line(0)
	return atTwoSizes(l.scaled(4000), func(segments int) func() float64 {
		p := l.newDaemonInMemory().newTopic()
		for range segments {
			appendTo(p.log(), line)
			p.command("roll")
		}
		return func() float64 {
			return median(timeEach(200, func(i int) {
				appendTo(p.log(), l.corpus().line(i))
				wantBytes("@-1", readStart(p.file("../@-1"), make([]byte, lineSize)), l.corpus().line(i))
			}))
		}
	})
}

// memoryOfAnOpenLog has one open file read on while segments come and go.
func memoryOfAnOpenLog(l *lab) contenders {
	line := l.corpus().line(0)
	return atTwoSizes(l.scaled(20_000), func(rolls int) func() float64 {
		return func() float64 {
			d := l.newDaemonInMemory()
			defer d.stop()
			p := d.newTopic("file.delete.delay.ms=0")
			fd := open(p.log(), syscall.O_RDONLY)
			defer closeFile(fd)
			for range rolls {
				appendTo(p.log(), line)
				wantBytes("an open log", fill(fd, make([]byte, lineSize)), line)
				p.discard()
			}
			return d.anonymousMemory()
		}
	})
}

// changing times a change to one partition, once every partition has had such a change.
func changing(change func(p partition, round int)) func(*lab) contenders {
	return func(l *lab) contenders {
		return atTwoSizes(l.scaled(10_000), func(count int) func() float64 {
			d := l.withPartitions(count)
			all := make([]partition, count)
			for number := range all {
				all[number] = d.partition("many", number)
				change(all[number], 0)
			}
			round := 0
			return func() float64 {
				round++
				return mean(timeEach(1000, func(i int) { change(all[i%count], round) }))
			}
		})
	}
}

func chown(p partition, round int) { check(os.Chown(p.log(), 1000+round, 1000)) }
func chmod(p partition, round int) { check(os.Chmod(p.log(), 0o600|os.FileMode(round%2)<<5)) }

// deleteBefore moves the start to the middle of a segment.
func deleteBefore(p partition, _ int) {
	appendTo(p.log(), []byte("a\nb\n"))
	p.command("delete-before -1")
}

// rangeAmongStrays reads a thousandth of a log by time. In one log, each 20,000th record is dated long ago.
func rangeAmongStrays(l *lab) contenders {
	const strayEvery = 20_000
	c := l.corpus()
	began := time.Now().Add(-time.Hour).UnixMilli()
	width := max(1, c.count/1000)
	ranges := func(hasStrays bool) func() float64 {
		isStray := func(i int) bool { return hasStrays && i%strayEvery == strayEvery-1 }
		var input []byte
		for i := range c.count {
			date := began + int64(i)
			if isStray(i) {
				date = began - 1 - int64(i)
			}
			input = c.jsonTail(fmt.Appendf(input, `{"timestamp":%d,`, date), i)
		}
		p := l.mount().newTopic()
		appendTo(p.file("log.jsonl"), input)
		p.sync()
		random := rand.New(rand.NewPCG(11, 12))
		return func() (seconds float64) {
			const reads = 200
			for range reads {
				from := random.IntN(c.count - width)
				var got, want []byte
				for i := from; i < from+width; i++ {
					if !isStray(i) {
						want = append(want, c.line(i)...)
					}
				}
				name := fmt.Sprintf("@ts=%.3f..ts=%.3f", float64(began+int64(from))/1000, float64(began+int64(from+width))/1000)
				seconds += timed(func() { got = readStart(p.file(name), make([]byte, len(want)+1)) })
				wantBytes(name, got, want)
			}
			return seconds / reads
		}
	}
	return contenders{topicfs: ranges(true), inOrder: ranges(false)}
}
