package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func oneOf(random *rand.Rand, list string) string {
	choices := strings.Split(list, "|")
	return choices[random.IntN(len(choices))]
}

func busyMoment(i int) time.Time {
	return time.Unix(1_700_000_000, 0).UTC().Add(time.Duration(i) * 37 * time.Millisecond)
}

// nginxLines makes line i of a log in nginx's combined format, which gzip shrinks about sevenfold.
func nginxLines(random *rand.Rand, i int) string {
	const agents = "Mozilla/5.0 (X11; Linux x86_64; rv:120.0) Gecko/20100101 Firefox/120.0|curl/8.4.0|" +
		"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/119.0 Safari/537.36|" +
		"Mozilla/5.0 (iPhone; CPU iPhone OS 17_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148"
	return fmt.Sprintf(`10.%d.%d.%d - - [%s] "%s /%s/%d?s=%012x HTTP/1.1" %s %d "%s" "%s"`+"\n",
		random.IntN(4), random.IntN(256), random.IntN(256), busyMoment(i).Format("02/Jan/2006:15:04:05 -0700"),
		oneOf(random, "GET|GET|GET|POST"), oneOf(random, "api/orders|api/users|static/img|search|cart"), random.IntN(100_000), random.Int64N(1<<48),
		oneOf(random, "200|200|200|304|404"), random.IntN(50_000), oneOf(random, "-|https://example.com/|https://example.com/cart"), oneOf(random, agents))
}

// jsonLines makes line i of a structured log, which gzip shrinks about eightfold.
func jsonLines(random *rand.Rand, i int) string {
	return fmt.Sprintf(`{"time":"%s","level":"%s","service":"%s","msg":"%s","user":%d,"req":"%08x","duration_ms":%d}`+"\n",
		busyMoment(i).Format("2006-01-02T15:04:05.000Z"), oneOf(random, "info|info|info|warn|error"), oneOf(random, "checkout|accounts|catalogue"),
		oneOf(random, "request served|cache miss for key|payment authorised|upstream timed out"), random.IntN(100_000), random.Uint32(), int(random.ExpFloat64()*40))
}

// packedSize writes lines one at a time, and gives the bytes a line that the partition's whole directory then takes.
func packedSize(line func(*rand.Rand, int) string, settings ...string) func(*lab) contenders {
	return func(l *lab) contenders {
		count := l.scaled(200_000)
		random := rand.New(rand.NewPCG(5, 6))
		d := l.newDaemon()
		p := d.newTopic(settings...)
		fd := open(p.log(), appending)
		var all []byte
		for i := range count {
			text := []byte(line(random, i))
			write(fd, text)
			all = append(all, text...)
		}
		closeFile(fd)
		p.command("clean")
		l.wantFile(p.log(), all, 1)
		dir := filepath.Dir(d.segments(p)[0])
		d.stop()
		stored := 0
		for _, entry := range must(os.ReadDir(dir)) {
			stored += sizeOf(filepath.Join(dir, entry.Name()))
		}
		perLine := func(size int) func() float64 { return func() float64 { return float64(size) / float64(count) } }
		return contenders{topicfs: perLine(stored), plainFile: perLine(len(all)), gzipName: perLine(len(l.run("gzip", "-6", "-c", l.save(all))))}
	}
}

func packedRead(settings ...string) func(*lab) contenders {
	return func(l *lab) contenders {
		p, lines := l.lineByLine(l.mount(), settings...)
		p.command("clean")
		bulk := l.mount().load(l.save(lines), settings...)
		count := len(lines) / lineSize
		return contenders{topicfs: l.reader(p.log(), count, lines), writtenInBulk: l.reader(bulk.log(), count, lines)}
	}
}

// writesUnderPacking writes to a partition for as long as it takes to pack and compress a million records of it.
func writesUnderPacking(l *lab) contenders {
	step := l.corpus().first(l.scaled(1000))
	const quietSteps = 30
	round := func(packs bool) float64 {
		d := l.newDaemon()
		defer d.stop()
		p, want := l.lineByLine(d, zstdTopic)
		done := make(chan error, 1)
		if packs {
			go func() { done <- attempt(func() { p.command("clean") }) }()
		}
		var seconds []float64
		steps := 0
		for ; len(done) == 0 && (packs || steps < quietSteps); steps++ {
			seconds = append(seconds, writeEach(p.log(), step)...)
		}
		if packs {
			check(<-done)
		}
		l.wantFile(p.log(), append(want, bytes.Repeat(step, steps)...), 1)
		p.discard()
		return quantile(seconds, 0.999)
	}
	return contenders{topicfs: func() float64 { return round(true) }, quietLog: func() float64 { return round(false) }}
}
