package cleaner_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Keep the last value of each key.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	store, err := engine.Open(dir, engine.Options{Defaults: map[string]string{"cleanup.policy": "compact"}})
	check(err)
	defer func() { check(errors.Join(store.Close(), os.RemoveAll(dir))) }()
	c := cleaner.Start(store, cleaner.Options{})
	defer c.Close()

	topic, err := store.CreateTopic("prices")
	check(err)
	p, err := topic.CreatePartition(0)
	check(err)
	_, err = p.Append(
		record.Record{Key: []byte("tea"), Value: []byte("3")},
		record.Record{Key: []byte("rice"), Value: []byte("2")},
		record.Record{Key: []byte("tea"), Value: []byte("4")},
	)
	check(err)

	// Both would happen by themselves in time. Only sealed segments are compacted.
	ctx := context.Background()
	check(p.Roll())
	check(c.Clean(ctx, p))

	reader, err := view.NewRecordReader(p, record.Offsets(p.Start(), p.End()))
	check(err)
	defer reader.Close()
	for {
		r, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		fmt.Printf("%d %s=%s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// 1 rice=2
	// 2 tea=4
}
