package engine

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func TestReadersKeepUpWithAnAppender(t *testing.T) {
	const total = 1500
	r := newRig(t, config{"segment.bytes": "8192", "index.interval.bytes": "200"})
	want := numbered(0, total)
	view, err := view.New(t.Context(), r.p, "text", record.Offsets(0, record.NoEnd))
	must(t, err)
	group, ctx := errgroup.WithContext(t.Context())
	follow := func(read func(dst []byte, position int) (int, error)) {
		group.Go(func() error {
			buf := make([]byte, 777)
			for position := 0; position < len(want); {
				changed := r.p.Changed()
				n, err := read(buf, position)
				if err != nil && !errors.Is(err, io.EOF) || string(buf[:n]) != want[position:position+n] {
					return fmt.Errorf("a read at %d gives %q, %v", position, buf[:n], err)
				}
				if position += n; n == 0 {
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
		reader, err := view.Open()
		must(t, err)
		defer reader.Close()
		follow(func(dst []byte, position int) (int, error) { return reader.ReadAt(ctx, dst, int64(position)) })
		stream, err := view.NewStream(r.p, "text", record.Offsets(0, record.NoEnd))
		must(t, err)
		defer stream.Close()
		follow(func(dst []byte, _ int) (int, error) { return stream.Read(ctx, dst) })
	}
	group.Go(func() error {
		for r.p.End() < total && ctx.Err() == nil {
			changed := r.p.Changed()
			r.clock.Advance(time.Second) // runs the flusher
			if r.p.End() < total {
				select {
				case <-changed:
				case <-ctx.Done():
				}
			}
		}
		return nil
	})
	for range total {
		r.fill(1)
		runtime.Gosched()
	}
	must(t, group.Wait())
	wantEqual(t, "reports", r.takeReports(), "")
}
