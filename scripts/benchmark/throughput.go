package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/klauspost/compress/zstd"
)

// peerRecords is less than topicfs gets, so that the peers' rounds take about as long.
const peerRecords = 40_000

// appender times `cat input >> file` on a new topic, which must then hold want.
func (l *lab) appender(input, file string, want []byte, settings ...string) func() float64 {
	return func() float64 {
		p := l.mount().newTopic(settings...)
		seconds := l.cat(input, p.file(file))
		l.wantFile(p.log(), want, 1)
		p.discard()
		return float64(len(want)/lineSize) / seconds
	}
}

func (l *lab) peerAppender(p peer) func() float64 {
	count := l.scaled(peerRecords)
	return func() float64 {
		s := p.newStream()
		seconds := timed(func() { s.appendMany(count) })
		l.corpus().wantValues(s.read(count), count)
		s.drop()
		return float64(count) / seconds
	}
}

func bulkAppend(l *lab) contenders {
	c := l.corpus()
	field := l.withPeers(contenders{
		topicfs:   l.appender(c.path, "log", c.data),
		nullMount: func() float64 { return float64(c.count) / l.cat(c.path, l.null().file(0)) },
		theFloor: func() float64 {
			return float64(c.count) / l.storing(c.data, func(path string) float64 { return l.cat(c.path, path) })
		},
		plainFile: func() float64 {
			path := l.path("plain")
			seconds := l.cat(c.path, path)
			l.wantFile(path, c.data, 1)
			check(os.Remove(path))
			return float64(c.count) / seconds
		},
	}, l.peerAppender)
	if !l.noPeers {
		field[kafkaWithKcat] = l.kafka().kcatAppender()
		field[kafkaWithTools] = l.kafka().toolAppender()
	}
	return field
}

func jsonlAppend(l *lab) contenders {
	c := l.corpus()
	count := l.scaled(500_000)
	var input []byte
	for i := range count {
		input = c.jsonTail(append(input, '{'), i)
	}
	return l.withPeers(contenders{topicfs: l.appender(l.save(input), "log.jsonl", c.first(count))}, l.peerAppender)
}

// reader times `cat path > /dev/null`, then reads the file again to check it.
func (l *lab) reader(path string, records int, want []byte) func() float64 {
	return func() float64 {
		seconds := l.cat(path, os.DevNull)
		l.wantFile(path, want, 1)
		return float64(records) / seconds
	}
}

// readBesideNull has the null mount serve as many bytes.
func (l *lab) readBesideNull(path string, records int, want []byte) contenders {
	null := l.null().file(len(want))
	return contenders{
		topicfs:   l.reader(path, records, want),
		nullMount: func() float64 { return float64(records) / l.cat(null, os.DevNull) },
	}
}

func bulkRead(l *lab) contenders {
	c := l.corpus()
	count := l.scaled(peerRecords)
	field := l.readBesideNull(l.loaded().log(), c.count, c.data)
	field[plainFile] = l.reader(c.path, c.count, c.data)
	if !l.noPeers {
		field[kafkaWithKcat] = l.kafka().kcatReader()
		field[kafkaWithTools] = l.kafka().toolReader()
	}
	return l.withPeers(field, func(p peer) func() float64 {
		s := p.newStream()
		s.appendMany(count)
		return func() float64 {
			var values [][]byte
			seconds := timed(func() { values = s.read(count) })
			c.wantValues(values, count)
			return float64(count) / seconds
		}
	})
}

// lineByLine returns a new topic with a batch for each record, and its lines. It builds that by copying the
// batches of a few single writes, since a million such writes would take long.
func (l *lab) lineByLine(d *daemon, settings ...string) (partition, []byte) {
	const copies = 100
	lines := l.corpus().first(l.scaled(10_000))
	seed := d.newTopic()
	p := d.newTopic(settings...)
	writeEach(seed.log(), lines)
	appendTo(p.file("log.batches"), bytes.Repeat(readAll(seed.file("log.batches")), copies))
	p.sync()
	return p, bytes.Repeat(lines, copies)
}

func smallBatchRead(l *lab) contenders {
	p, lines := l.lineByLine(l.newDaemon()) // A new daemon packs nothing in its first half minute.
	return l.readBesideNull(p.log(), len(lines)/lineSize, lines)
}

func batchesRead(l *lab) contenders {
	c := l.corpus()
	path := l.loaded().file("log.batches")
	replica := l.mount().newTopic()
	batches := readAll(path)
	appendTo(replica.file("log.batches"), batches)
	l.wantFile(replica.log(), c.data, 1)
	replica.discard()
	return l.readBesideNull(path, c.count, batches)
}

func jsonlRead(l *lab) contenders {
	c := l.corpus()
	path := l.loaded().file("log.jsonl")
	rendered := readAll(path)
	var want []byte
	records := 0
	for line := range bytes.Lines(rendered) {
		want = append(strconv.AppendInt(append(want[:0], `{"offset":`...), int64(records), 10), `,"timestamp":`...)
		timestamp, _, _ := bytes.Cut(line[min(len(want), len(line)):], []byte(","))
		want = c.jsonTail(append(append(want, timestamp...), ','), records)
		wantBytes(path, line, want)
		records++
	}
	wantBytes("the count of "+path, fmt.Append(nil, records), fmt.Append(nil, c.count))
	return l.readBesideNull(path, c.count, rendered)
}

const (
	zstdRecords = 300_000
	zstdTopic   = "compression.type=zstd"
	zstdFrame   = 128 << 10 // what cat writes at once, and so a batch
)

// codec is zstd on one core, with the options of package record.
type codec struct {
	encoder      *zstd.Encoder
	decoder      *zstd.Decoder
	data, output []byte
	frames       [][]byte
}

func newCodec(data []byte) *codec {
	return &codec{
		encoder: must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))),
		decoder: must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))),
		data:    data, frames: make([][]byte, (len(data)+zstdFrame-1)/zstdFrame),
	}
}

// encode and decode return records a second.
func (c *codec) encode() float64 {
	return float64(len(c.data)/lineSize) / timed(func() {
		for i, part := range slices.Collect(slices.Chunk(c.data, zstdFrame)) {
			c.frames[i] = c.encoder.EncodeAll(part, c.frames[i][:0])
		}
	})
}

func (c *codec) decode() float64 {
	seconds := 0.0
	for i, part := range slices.Collect(slices.Chunk(c.data, zstdFrame)) {
		seconds += timed(func() { c.output = must(c.decoder.DecodeAll(c.frames[i], c.output[:0])) })
		wantBytes("a zstd frame", c.output, part)
	}
	return float64(len(c.data)/lineSize) / seconds
}

func zstdAppend(l *lab) contenders {
	data := l.corpus().first(l.scaled(zstdRecords))
	c := newCodec(data)
	return contenders{
		topicfs: l.appender(l.save(data), "log", data, zstdTopic),
		codecAlone: func() float64 {
			rate := c.encode()
			c.decode()
			return rate
		},
	}
}

func zstdRead(l *lab) contenders {
	count := l.scaled(zstdRecords)
	c := newCodec(l.corpus().first(count))
	c.encode()
	p := l.mount().load(l.save(c.data), zstdTopic)
	return contenders{topicfs: l.reader(p.log(), count, c.data), codecAlone: c.decode}
}

func compaction(l *lab) contenders {
	count := l.scaled(500_000)
	d := l.mount()
	lines := l.corpus().keyed(count)
	want := survivors(lines)
	sealed := func(policy string) partition {
		p := d.newTopic("cleanup.policy="+policy, "segment.bytes=16MiB")
		appendTo(p.file("log.kv"), lines)
		p.command("roll")
		p.sync()
		return p
	}
	segments := d.segments(sealed("delete"))
	return contenders{
		topicfs: func() float64 {
			p := sealed("compact")
			seconds := timed(func() { p.command("clean") })
			l.wantFile(p.file("log.kv"), want, 1)
			p.discard()
			return float64(count) / seconds
		},
		cpName: func() float64 {
			dir := l.mkdir("copy")
			seconds := timed(func() {
				l.run("sh", append([]string{"-c", `cp --reflink=never -t "$0" "$@" && sync "$0"/* "$0"`, dir}, segments...)...)
			})
			for _, segment := range segments {
				l.wantFile(filepath.Join(dir, filepath.Base(segment)), readAll(segment), 1)
			}
			check(os.RemoveAll(dir))
			return float64(count) / seconds
		},
	}
}

// appendAtBudget has a full budget of 2.5 times the corpus, so that every append must make room. The store
// with no budget is emptied between rounds, so that it too gets pages that the machine has used before.
func appendAtBudget(l *lab) contenders {
	c := l.corpus()
	full := l.newDaemon("--max-bytes", fmt.Sprint(max(4<<20, len(c.data)*5/2))).newTopic()
	for range 3 {
		l.cat(c.path, full.log())
	}
	return contenders{
		topicfs: func() float64 {
			defer full.sync() // This keeps its last deletion out of the other's round.
			return float64(c.count) / l.cat(c.path, full.log())
		},
		noBudget: l.appender(c.path, "log", c.data),
	}
}
