package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
)

const lineSize = 100 // with its newline

// corpus is a web service's log, the same in every run.
type corpus struct {
	data  []byte
	count int
	path  string
}

func (l *lab) newCorpus() *corpus {
	random := rand.New(rand.NewPCG(1, 2))
	chooser := func(list string) func() string {
		words := strings.Fields(list)
		return func() string { return words[random.IntN(len(words))] }
	}
	method := chooser("GET GET GET POST PUT DELETE")
	status := chooser("200 200 200 200 201 304 404 500")
	resource := chooser("orders users carts items search invoices sessions reviews")
	word := chooser("cache hit miss retry upstream slow paid shipped queued eu-west us-east mobile web token renewed")
	c := &corpus{count: l.scaled(1_000_000)}
	c.data = make([]byte, 0, (c.count+1)*lineSize)
	for i := range c.count {
		c.data = fmt.Appendf(c.data, `%02d:%02d:%02d.%03d 10.%d.%d.%d "%s /%s/%d" %s %dms id=%08x`,
			i/3_600_000%24, i/60_000%60, i/1000%60, i%1000, random.IntN(4), random.IntN(256), random.IntN(256),
			method(), resource(), random.IntN(100_000), status(), int(random.ExpFloat64()*40), random.Uint32())
		end := (i + 1) * lineSize
		for len(c.data) < end {
			c.data = append(append(c.data, ' '), word()...)
		}
		c.data = append(c.data[:end-1], '\n')
	}
	c.path = l.save(c.data)
	return c
}

func (c *corpus) first(count int) []byte { return c.data[:count*lineSize] }

// line returns line i of the corpus repeated without end, to match a log that holds several copies.
func (c *corpus) line(i int) []byte { return c.data[i%c.count*lineSize:][:lineSize] }

func (c *corpus) value(i int) []byte { return c.line(i)[:lineSize-1] }

// jsonTail ends a jsonl line with value i. Only its quotes need escaping.
func (c *corpus) jsonTail(dst []byte, i int) []byte {
	dst = append(dst, `"key":null,"value":"`...)
	dst = append(dst, bytes.ReplaceAll(c.value(i), []byte(`"`), []byte(`\"`))...)
	return append(dst, "\"}\n"...)
}

const keySize = 8

// keyed returns count lines in the kv format, with about five for each key.
func (c *corpus) keyed(count int) []byte {
	random := rand.New(rand.NewPCG(3, 4))
	lines := make([]byte, 0, count*lineSize)
	for i := range count {
		lines = append(fmt.Appendf(lines, "%0*d\t", keySize, random.IntN(count/5)), c.line(i)[keySize+1:]...)
	}
	return lines
}

// survivors returns the last of the keyed lines for each key, in their order.
func survivors(lines []byte) (kept []byte) {
	last := map[[keySize]byte]int{}
	for at := 0; at < len(lines); at += lineSize {
		last[[keySize]byte(lines[at:])] = at
	}
	for at := 0; at < len(lines); at += lineSize {
		if last[[keySize]byte(lines[at:])] == at {
			kept = append(kept, lines[at:at+lineSize]...)
		}
	}
	return kept
}
