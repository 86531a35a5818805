package main

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"
)

func syncingWriters(l *lab) contenders {
	const writers = 64
	each := l.scaled(100)
	line := l.corpus().line(0)
	rate := func(path string) float64 {
		var errs [writers]error
		var writing sync.WaitGroup
		seconds := timed(func() {
			for i := range errs {
				writing.Go(func() {
					errs[i] = attempt(func() {
						fd := open(path, appending|syscall.O_DSYNC)
						defer closeFile(fd)
						for range each {
							write(fd, line)
						}
					})
				})
			}
			writing.Wait()
		})
		check(errors.Join(errs[:]...))
		l.wantFile(path, line, writers*each)
		return float64(writers*each) / seconds
	}
	return contenders{
		topicfs:   func() float64 { return rate(l.mount().newTopic().log()) },
		plainFile: func() float64 { return rate(l.save(nil)) },
	}
}

// appendDuringSync measures the slowest append while `sync log` writes 300 MB out, beside that sync's own time.
func appendDuringSync(l *lab) contenders {
	round := func() (slowest, syncing float64) {
		p := l.mount().newTopic("flush.ms=1h")
		defer p.discard()
		fd := open(p.log(), appending)
		defer closeFile(fd)
		for range 3 {
			l.cat(l.corpus().path, p.log())
		}
		done := make(chan error, 1)
		go func() { done <- attempt(func() { syncing = timed(func() { l.run("sync", p.log()) }) }) }()
		var seconds []float64
		for len(seconds) == 0 || len(done) == 0 {
			seconds = append(seconds, timed(func() { write(fd, l.corpus().line(0)) }))
			l.pause(time.Millisecond)
		}
		check(<-done)
		return slices.Max(seconds), syncing
	}
	return contenders{
		topicfs: func() float64 {
			slowest, _ := round()
			return slowest
		},
		theSync: func() float64 {
			_, syncing := round()
			return syncing
		},
	}
}
