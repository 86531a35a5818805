package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newPartition makes a temporary store, with a record for each line.
func newPartition(lines string) (p *partition.Partition, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	store, err := engine.Open(dir, engine.Options{})
	check(err)
	topic, err := store.CreateTopic("events")
	check(err)
	p, err = topic.CreatePartition(0)
	check(err)
	_, _, err = p.AppendLines([]byte(lines))
	check(err)
	return p, func() { check(errors.Join(store.Close(), os.RemoveAll(dir))) }
}

// Open a store, append, and read back.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	store, err := engine.Open(dir, engine.Options{})
	check(err)
	defer func() { check(errors.Join(store.Close(), os.RemoveAll(dir))) }()
	topic, err := store.CreateTopic("orders")
	check(err)
	p, err := topic.CreatePartition(0)
	check(err)

	_, err = p.Append(
		record.Record{Key: []byte("ann"), Value: []byte("tea")},
		record.Record{Key: []byte("bob"), Value: []byte("rice")},
	)
	check(err)
	check(p.Sync())

	reader, err := view.NewRecordReader(p, record.Offsets(p.Start(), p.End()))
	check(err)
	defer reader.Close()
	for {
		r, err := reader.Next(context.Background())
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		fmt.Printf("%d %s=%s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// 0 ann=tea
	// 1 bob=rice
}

// Follow a partition as it grows.
func Example_follow() {
	p, remove := newPartition("old\n")
	defer remove()
	reader, err := view.NewRecordReader(p, record.Offsets(p.End(), record.NoEnd))
	check(err)
	defer reader.Close()
	go func() {
		_, _, err := p.AppendLines([]byte("new\nnewer\n"))
		check(err)
	}()

	for reader.Offset() < 3 {
		changed := p.Changed() // before the read, or an append could slip between
		r, err := reader.Next(context.Background())
		if errors.Is(err, io.EOF) {
			<-changed
			continue
		}
		check(err)
		fmt.Printf("%s\n", r.Value)
	}
	// Output:
	// new
	// newer
}

// Read records as a file, from any byte.
func Example_view() {
	p, remove := newPartition("one\ntwo\nthree\n")
	defer remove()
	ctx := context.Background()
	v, err := view.New(ctx, p, "text", record.Offsets(1, p.End()))
	check(err)
	size, err := v.Size(ctx)
	check(err)
	file, err := v.Open()
	check(err)
	defer file.Close()

	word := make([]byte, 5)
	_, err = file.ReadAt(ctx, word, 4)
	check(err)
	fmt.Printf("%d bytes, with %q at byte 4\n", size, word)
	// Output: 10 bytes, with "three" at byte 4
}

// Consume at least once: move the cursor only after the work is done.
func Example_cursor() {
	p, remove := newPartition("one\ntwo\n")
	defer remove()
	check(p.SetCursor("mailer", p.Start()))

	consumeOne := func() {
		cursor, err := p.Cursor("mailer")
		check(err)
		reader, err := view.NewRecordReader(p, record.Offsets(cursor.Offset, record.NoEnd))
		check(err)
		defer reader.Close()
		r, err := reader.Next(context.Background())
		check(err)
		fmt.Printf("%s\n", r.Value)
		check(p.SetCursor("mailer", reader.Offset()))
	}
	consumeOne()
	consumeOne()
	// Output:
	// one
	// two
}
