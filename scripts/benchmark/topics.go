package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// mergedRead reads a topic's merged log. The corpus is dealt out to the partitions in turn, a thousand
// records at a time or, with byRecord, one at a time.
func mergedRead(byRecord bool) func(*lab) contenders {
	return func(l *lab) contenders {
		const partitions, recordsAWrite = 16, 1000
		c := l.corpus()
		topic := l.name("topic")
		inputs := make([][]byte, partitions)
		began := time.Now().UnixMilli() - int64(c.count)
		for i := range c.count {
			turn := i
			if !byRecord {
				turn /= recordsAWrite
			}
			inputs[turn%partitions] = fmt.Appendf(inputs[turn%partitions], `{"timestamp":%d,"value":%q}`+"\n", began+int64(turn), c.value(i))
		}
		var merged string
		for number, input := range inputs {
			p := l.mount().partition(topic, number)
			appendTo(p.file("log.jsonl"), input)
			p.sync()
			merged = p.file("../log")
		}
		rate := func(path string) func() float64 {
			l.wantFile(path, c.data, 1)
			return func() float64 { return float64(c.count) / l.cat(path, "/dev/null") }
		}
		return contenders{topicfs: rate(merged), onePartition: rate(l.loaded().log())}
	}
}

func memoryOfMergedRead(l *lab) contenders {
	d := l.newDaemon()
	lines := l.corpus().first(l.scaled(1000))
	count := l.scaled(1000)
	defer d.stop()
	for number := range count {
		appendTo(d.partition("many", number).log(), lines)
	}
	peak := d.afterRestart(func() { l.wantFile(filepath.Join(d.mountpoint, "many", "log"), lines, count) })
	return contenders{topicfs: func() float64 { return peak }}
}

const keyedPartitions = 4

func (l *lab) keyCount() int { return l.scaled(10_000_000) }

func (l *lab) newKeyedStore() *daemon {
	d := l.newDaemon()
	for number := range keyedPartitions {
		d.partition("table", number)
	}
	var lines []byte
	for key := range l.keyCount() {
		lines = fmt.Appendf(lines, "user-%d\t%d\n", key, key)
		if len(lines) > 8<<20 || key == l.keyCount()-1 {
			appendTo(filepath.Join(d.mountpoint, "table", "log.kv"), lines)
			lines = lines[:0]
		}
	}
	return d
}

func keyLookups(l *lab) contenders {
	p := l.keyed().partition("table", 0)
	random := rand.New(rand.NewPCG(9, 10))
	buffer := make([]byte, lineSize)
	return contenders{
		topicfs: func() float64 {
			return mean(timeEach(l.scaled(3000), func(int) {
				key := strconv.Itoa(random.IntN(l.keyCount()))
				wantBytes("a key", readStart(p.file("../keys/user-"+key), buffer[:len(key)]), []byte(key))
			}))
		},
		openOffset: func() float64 {
			return mean(timeEach(l.scaled(3000), func(int) {
				offset := random.IntN(l.keyCount() / keyedPartitions / 2)
				if !bytes.Contains(readStart(p.file(fmt.Sprint("@", offset)), buffer[:10]), []byte("\n")) {
					failf("@%d has no record", offset)
				}
			}))
		},
	}
}

// memoryOfKeys is the peak while the index is built, and all of it is listed.
func memoryOfKeys(l *lab) contenders {
	d := l.keyed()
	l.run("sh", "-c", `rm -f "$1"/table-*/topicfs.keys.*`, "sh", d.data)
	peak := d.afterRestart(func() {
		count := l.run("sh", "-c", `ls -U "$1/table/keys" | wc -l`, "sh", d.mountpoint)
		wantBytes("the count of keys", []byte(strings.TrimSpace(count)), []byte(strconv.Itoa(l.keyCount())))
	})
	return contenders{topicfs: func() float64 { return peak }}
}
