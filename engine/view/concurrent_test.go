package view_test

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func TestReadersKeepUpWithAnAppender(t *testing.T) {
	t.Parallel()
	const total = 1500
	r := NewRig(t, Config{"segment.bytes": "8192", "index.interval.bytes": "200"})
	want := Numbered(0, total)
	v, err := view.New(t.Context(), r.Partition, "text", record.Offsets(0, record.NoEnd))
	Must(t, err)
	group, ctx := errgroup.WithContext(t.Context())
	follow := func(read func(dst []byte, position int) (int, error)) {
		group.Go(func() error {
			buf := make([]byte, 777)
			for position := 0; position < len(want); {
				changed := r.Partition.Changed()
				n, err := read(buf, position)
				if err != nil && !errors.Is(err, io.EOF) || string(buf[:n]) != want[position:position+n] {
					return fmt.Errorf("a read at %d gives %q, %v", position, buf[:n], err)
				}
				position += n
				if n == 0 {
					select {
					case <-changed:
					case <-ctx.Done():
						return ctx.Err()
					}
				}
			}
			return nil
		})
	}
	for range 2 {
		reader, err := v.Open()
		Must(t, err)
		defer reader.Close()
		follow(func(dst []byte, position int) (int, error) { return reader.ReadAt(ctx, dst, int64(position)) })
		stream, err := view.NewStream(r.Partition, "text", record.Offsets(0, record.NoEnd))
		Must(t, err)
		defer stream.Close()
		follow(func(dst []byte, _ int) (int, error) { return stream.Read(ctx, dst) })
	}
	group.Go(func() error {
		for r.Partition.End() < total && ctx.Err() == nil {
			changed := r.Partition.Changed()
			r.Clock.Advance(time.Second) // runs the flusher
			if r.Partition.End() < total {
				select {
				case <-changed:
				case <-ctx.Done():
				}
			}
		}
		return nil
	})
	for range total {
		r.Fill(1)
		runtime.Gosched()
	}
	Must(t, group.Wait())
	WantEqual(t, "reports", r.TakeReports(), "")
}
