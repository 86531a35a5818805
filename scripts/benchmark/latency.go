package main

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/gomodule/redigo/redis"
)

// writeEach gives each line a write of its own, and returns the seconds that each took.
func writeEach(path string, lines []byte) []float64 {
	fd := open(path, appending)
	defer closeFile(fd)
	return timeEach(len(lines)/lineSize, func(i int) { write(fd, lines[i*lineSize:][:lineSize]) })
}

func timeEach(count int, work func(i int)) []float64 {
	seconds := make([]float64, count)
	for i := range seconds {
		seconds[i] = timed(func() { work(i) })
	}
	return seconds
}

// mean is used in place of the median where slow calls must count, as they would in a user's loop.
func mean(samples []float64) (sum float64) {
	for _, s := range samples {
		sum += s
	}
	return sum / float64(len(samples))
}

func singleWrites(l *lab) contenders {
	count := l.scaled(10_000)
	lines := l.corpus().first(count)
	field := l.withPeers(contenders{
		topicfs: func() float64 {
			p := l.mount().newTopic()
			seconds := writeEach(p.log(), lines)
			l.wantFile(p.log(), lines, 1)
			p.discard()
			return mean(seconds)
		},
		nullMount: func() float64 { return mean(writeEach(l.null().file(0), lines)) },
		theFloor: func() float64 {
			return l.storing(lines, func(path string) float64 { return mean(writeEach(path, lines)) })
		},
		plainFile: func() float64 {
			path := l.save(nil)
			seconds := writeEach(path, lines)
			l.wantFile(path, lines, 1)
			return mean(seconds)
		},
	}, func(p peer) func() float64 {
		return func() float64 {
			s := p.newStream()
			seconds := timeEach(count, s.appendOne)
			l.corpus().wantValues(s.read(count), count)
			s.drop()
			return mean(seconds)
		}
	})
	if !l.noPeers {
		field[kafkaName] = func() float64 {
			s := l.kafka().newStream()
			s.appendOne(0) // The first record also fetches the topic's metadata, so it is not timed.
			return mean(timeEach(count, s.appendOne))
		}
	}
	return field
}

func echoLoop(l *lab) contenders {
	const script = `for ((i = 0; i < $1; i++)); do echo x >> "$2" || exit; done`
	count := l.scaled(2000)
	lines := bytes.Repeat([]byte("x\n"), count)
	loop := func(path string) float64 {
		return timed(func() { l.run("bash", "-c", script, "bash", fmt.Sprint(count), path) }) / float64(count)
	}
	return contenders{
		topicfs: func() float64 {
			p := l.mount().newTopic()
			seconds := loop(p.log())
			l.wantFile(p.log(), lines, 1)
			p.discard()
			return seconds
		},
		nullMount: func() float64 { return loop(l.null().file(0)) },
		theFloor:  func() float64 { return l.storing(lines, loop) },
	}
}

// wakeUp measures quantile q of the time from the start of a write to a follower having it.
func wakeUp(followers int, q float64) func(*lab) contenders {
	return func(l *lab) contenders {
		count := l.scaled(40 + 300/followers)
		field := contenders{
			topicfs: func() float64 {
				p := l.mount().newTopic()
				out := open(p.log(), appending)
				defer closeFile(out)
				receivers := make([]func() []byte, followers)
				for i := range receivers {
					fd := open(p.file("log.follow"), syscall.O_RDONLY)
					buf := make([]byte, lineSize)
					defer closeFile(fd)
					receivers[i] = func() []byte { return bytes.TrimSuffix(fill(fd, buf), []byte("\n")) }
				}
				return quantile(l.broadcast(count, func(i int) { write(out, l.corpus().line(i)) }, receivers), q)
			},
			redisName: func() float64 {
				s := l.redis().newStream().(redisStream)
				receivers := make([]func() []byte, followers)
				for i := range receivers {
					conn := s.dial()
					last := []byte("0")
					defer conn.Close()
					receivers[i] = func() (value []byte) {
						streams := must(redis.Values(conn.Do("XREAD", "BLOCK", 0, "STREAMS", s.key, last)))
						last, value = redisEntry(streams[0].([]any)[1].([]any)[0])
						return value
					}
				}
				return quantile(l.broadcast(count, s.appendOne, receivers), q)
			},
		}
		if !l.noPeers {
			field[kafkaName] = func() float64 {
				s := l.kafka().newStream()
				receivers := make([]func() []byte, followers)
				s.appendOne(0)
				for i := range receivers {
					next, stop := s.follower()
					defer stop()
					next() // Once it has this record, it is connected.
					receivers[i] = next
				}
				return quantile(l.broadcast(count, s.appendOne, receivers), q)
			}
		}
		return field
	}
}

// broadcast sends records one by one, and returns each one's delay to each receiver.
func (l *lab) broadcast(count int, send func(i int), receivers []func() []byte) (delays []float64) {
	type arrival struct {
		at  time.Time
		err error
	}
	// A goroutine in a blocking read holds a processor, and the others would wait for the runtime to take it back.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.NumCPU() + len(receivers)))
	arrivals := make(chan arrival, count*len(receivers))
	for _, receive := range receivers {
		go func() {
			for i := range count {
				var a arrival
				a.err = attempt(func() {
					value := receive()
					a.at = time.Now()
					wantBytes("a follower", value, l.corpus().value(i))
				})
				arrivals <- a
				if a.err != nil {
					return
				}
			}
		}()
	}
	for i := range count {
		time.Sleep(time.Millisecond + time.Duration(len(receivers))*50*time.Microsecond) // Let every receiver block again.
		deadline := time.After(10 * time.Second)
		sent := time.Now()
		send(i)
		for range receivers {
			select {
			case a := <-arrivals:
				check(a.err)
				delays = append(delays, a.at.Sub(sent).Seconds())
			case <-deadline:
				failf("a follower was not woken by record %d", i)
			}
		}
	}
	return delays
}

func writesUnderUpkeep(l *lab) contenders {
	backlog := l.scaled(100_000)
	lines := l.corpus().keyed(backlog + l.scaled(20_000))
	want := survivors(lines)
	round := func(upkeep func(partition)) float64 {
		p := l.mount().newTopic("cleanup.policy=compact", "flush.ms=1h")
		appendTo(p.file("log.kv"), lines[:backlog*lineSize])
		p.sync()
		writing, stop := context.WithCancel(l.ctx)
		defer stop()
		done := make(chan error, 1)
		go func() {
			done <- attempt(func() {
				for writing.Err() == nil {
					upkeep(p)
					time.Sleep(10 * time.Millisecond)
				}
			})
		}()
		seconds := writeEach(p.file("log.kv"), lines[backlog*lineSize:])
		stop()
		check(<-done)
		p.command("roll\nclean")
		l.wantFile(p.file("log.kv"), want, 1)
		p.discard()
		return quantile(seconds, 0.999)
	}
	return contenders{
		topicfs: func() float64 {
			return round(func(p partition) {
				p.sync()
				p.command("roll\nclean")
			})
		},
		quietLog: func() float64 { return round(func(partition) {}) },
	}
}
