package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
)

type partitionStats struct {
	End   int `json:"end"`
	First int `json:"first_timestamp"`
	Last  int `json:"last_timestamp"`
}

// A picker chooses a point in a partition. It returns its name, and a way to learn its offset.
type picker func(partition, partitionStats, *rand.Rand) (name string, offset func() int)

func byOffset(_ partition, stats partitionStats, random *rand.Rand) (string, func() int) {
	offset := random.IntN(stats.End)
	return fmt.Sprint("@", offset), func() int { return offset }
}

// byTime names microseconds, so that a log written in a moment has many names too.
func byTime(p partition, stats partitionStats, random *rand.Rand) (string, func() int) {
	micro := stats.First*1000 + random.IntN((stats.Last-stats.First)*1000+1)
	name := fmt.Sprintf("@ts=%d.%06d", micro/1e6, micro%1e6)
	return name, func() int {
		return must(strconv.Atoi(string(bytes.TrimSpace(readStart(p.file(name+".offset"), make([]byte, 32))))))
	}
}

// seeks times open, one record's read and close: in 1 M records beside the null
// mount or, if large, in 100 M beside 1 M.
func seeks(pick picker, large bool) func(*lab) contenders {
	return func(l *lab) contenders {
		count := l.scaled(2000)
		random := rand.New(rand.NewPCG(5, 6))
		visit := func(paths []string) (seconds float64, lines []byte) {
			lines = make([]byte, count*lineSize)
			return mean(timeEach(count, func(i int) { readStart(paths[i], lines[i*lineSize:][:lineSize]) })), lines
		}
		seeker := func(p partition) func() float64 {
			var stats partitionStats
			check(json.Unmarshal(readStart(p.file("stats"), make([]byte, 4096)), &stats))
			return func() float64 {
				paths := make([]string, count)
				offsets := make([]func() int, count)
				for i := range paths {
					paths[i], offsets[i] = pick(p, stats, random)
					paths[i] = p.file(paths[i])
				}
				seconds, lines := visit(paths)
				for i, offset := range offsets {
					wantBytes(paths[i], lines[i*lineSize:][:lineSize], l.corpus().line(offset()))
				}
				return seconds
			}
		}
		if large {
			return contenders{topicfs: seeker(l.large().mainLog()), smallLog: seeker(l.large().load(l.corpus().path))}
		}
		return contenders{topicfs: seeker(l.loaded()), nullMount: func() float64 {
			paths := make([]string, count)
			for i := range paths {
				paths[i] = l.null().file((1 + random.IntN(l.corpus().count)) * lineSize)
			}
			seconds, _ := visit(paths)
			return seconds
		}}
	}
}
