package main

import (
	"bytes"
	"sync"
	"sync/atomic"
	"syscall"
)

// crash and reload each return once another worker serves.
func crash(d *daemon) {
	killed := d.worker()
	check(syscall.Kill(killed, syscall.SIGKILL))
	for d.worker() == killed {
		d.lab.checkInterrupt()
	}
}

func reload(d *daemon) { d.lab.run(d.lab.binary, "reload", d.mountpoint) }

// pauseAt gives the longest that a write takes across a restart. Half of the open files are writers,
// each of which has just written and is in the middle of a line. The rest are readers and followers.
func pauseAt(restart func(*daemon), partitions int) func(*lab) contenders {
	return func(l *lab) contenders {
		const files = 1000
		d := l.newDaemon()
		line := l.corpus().first(1)
		turned := append(bytes.Clone(line[10:]), line[:10]...)
		return contenders{topicfs: func() float64 {
			var writers, readers []int
			for i := range files / 4 {
				p := d.partition("open", i%partitions)
				appendTo(p.log(), line)
				writers = append(writers, open(p.log(), appending), open(p.log(), appending))
				readers = append(readers, open(p.log(), syscall.O_RDONLY), open(p.file("@0.follow"), syscall.O_RDONLY))
			}
			for _, fd := range readers {
				wantBytes("a reader", fill(fd, make([]byte, 10)), line[:10])
			}
			for _, fd := range writers {
				write(fd, line[:10])
				write(fd, turned)
			}
			var longest float64
			var over atomic.Bool
			var writing sync.WaitGroup
			var failed error
			writing.Go(func() {
				failed = attempt(func() {
					for !over.Load() {
						longest = max(longest, timed(func() { write(writers[0], turned) }))
					}
				})
			})
			restart(d)
			over.Store(true)
			writing.Wait()
			check(failed)
			for _, fd := range readers {
				wantBytes("a reader", fill(fd, make([]byte, len(line)-10)), line[10:])
				closeFile(fd)
			}
			for _, fd := range writers {
				write(fd, line[10:])
				closeFile(fd)
			}
			return longest
		}}
	}
}
