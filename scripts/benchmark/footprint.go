package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// largeCopies of the corpus make 100 M records, or 10 GB.
const largeCopies = 100

func (d *daemon) mainLog() partition { return d.partition("main", 0) }

func (l *lab) newLargeStore() *daemon {
	d := l.newDaemon()
	for range largeCopies {
		l.cat(l.corpus().path, d.mainLog().log())
	}
	d.mainLog().sync()
	return d
}

func memoryOfLargeLog(l *lab) contenders {
	d := l.large()
	l.wantFile(d.mainLog().log(), l.corpus().data, largeCopies)
	return contenders{topicfs: d.anonymousMemory}
}

func memoryAfterLookups(l *lab) contenders {
	d := l.large()
	random := rand.New(rand.NewPCG(7, 8))
	p := d.mainLog()
	records := largeCopies * l.corpus().count
	for i := range l.scaled(1_000_000) {
		l.checkInterrupt()
		offset := random.IntN(records)
		path := p.file(fmt.Sprint("@", offset))
		closeFile(open(path, unix.O_PATH)) // O_PATH makes the kernel look the name up and do nothing else.
		if i%1000 == 0 {
			wantBytes(path, readStart(path, make([]byte, lineSize)), l.corpus().line(offset))
		}
	}
	return contenders{topicfs: d.anonymousMemory}
}

func memoryOfPartitions(l *lab) contenders {
	d := l.newDaemon()
	lines := l.corpus().first(l.scaled(1000))
	defer d.stop()
	for number := range l.scaled(1000) {
		p := d.partition("many", number)
		appendTo(p.log(), lines)
		l.wantFile(p.log(), lines, 1)
	}
	memory := d.anonymousMemory()
	return contenders{topicfs: func() float64 { return memory }}
}

// mounting times a mount up to the moment when the log's size is known, since partitions load at their first use.
func mounting(l *lab) contenders {
	remount := func(d *daemon, want int) func() float64 {
		log := d.mainLog().log()
		return func() float64 {
			d.stop()
			size := 0
			seconds := timed(func() {
				d.start()
				size = sizeOf(log)
			})
			if size != want {
				failf("%s has %d bytes after a remount, not %d", log, size, want)
			}
			return seconds
		}
	}
	return contenders{topicfs: remount(l.large(), largeCopies*len(l.corpus().data)), emptyStore: remount(l.newDaemon(), 0)}
}

func idling(l *lab) contenders {
	d := l.newDaemon()
	d.load(l.corpus().path)
	return contenders{topicfs: func() float64 { return l.idleCPU(d.processes()) }}
}

// idleCPU returns the share of a core that processes use in the time of two pings, as top would show it.
func (l *lab) idleCPU(pids []int) float64 {
	const span = 6 * time.Second
	l.pause(4 * time.Second) // Let the last work and its sync go by.
	before := cpuSeconds(pids)
	l.pause(span)
	return (cpuSeconds(pids) - before) / span.Seconds()
}

func (l *lab) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-l.ctx.Done():
		l.checkInterrupt()
	}
}
