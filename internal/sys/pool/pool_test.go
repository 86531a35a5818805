package pool

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

type thing struct{ onClose func() }

func (t *thing) Close() error {
	t.onClose()
	return nil
}

func openPlain() (*thing, error) { return &thing{func() {}}, nil }

func mustAcquire(t *testing.T, s *Slot[*thing], p *Pool, open func() (*thing, error)) *thing {
	t.Helper()
	got, err := s.Acquire(p, open)
	if err != nil {
		t.Error(err)
	}
	return got
}

// A step acquires (+), releases (-) or drops (!) a slot. The trace shows in
// brackets which things each step opened and closed.
func TestSteps(t *testing.T) {
	for name, want := range map[string]string{
		"a hit opens nothing":     "+a[open a1] -a +a +a -a -a",
		"the least recent goes":   "+a[open a1] -a +b[open b1] -b +a -a +c[open c1][close b1] -c +b[open b2][close a1]",
		"things in use stay":      "+a[open a1] +a +b[open b1] +c[open c1] -a -b[close b1] -a -c",
		"dropping nothing":        "!a +a[open a1] -a +a",
		"dropping the idle":       "+a[open a1] -a !a[close a1] !a +a[open a2] -a +b[open b1] -b",
		"dropping a thing in use": "+a[open a1] +a !a -a -a[close a1] +a[open a2]",
		"acquiring after a drop":  "+a[open a1] !a +a[open a2] -a -a[close a1] +a",
	} {
		t.Run(name, func(t *testing.T) {
			p, trace := New(2), ""
			var slots [3]Slot[*thing]
			var opens [3]int
			for step := range strings.FieldsSeq(want) {
				i := int(step[1] - 'a')
				switch step[0] {
				case '+':
					trace += " " + step[:2]
					mustAcquire(t, &slots[i], p, func() (*thing, error) {
						opens[i]++
						id := fmt.Sprint(step[1:2], opens[i])
						trace += "[open " + id + "]"
						return &thing{func() { trace += "[close " + id + "]" }}, nil
					})
				case '-':
					trace += " " + step[:2]
					slots[i].Release()
				case '!':
					trace += " " + step[:2]
					slots[i].Drop()
				}
			}
			if got := trace[1:]; got != want {
				t.Errorf("\n got %s\nwant %s", got, want)
			}
		})
	}
}

func TestFailedOpenIsTriedAgain(t *testing.T) {
	p, refusal := New(1), errors.New("refused")
	var s Slot[*thing]
	if _, err := s.Acquire(p, func() (*thing, error) { return nil, refusal }); !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
	if mustAcquire(t, &s, p, openPlain) == nil || p.open != 1 {
		t.Errorf("no thing, or %d counted open", p.open)
	}
}

func TestOpenAndCloseMayUseThePool(t *testing.T) {
	p, closed := New(1), false
	var s Slot[*thing]
	mustAcquire(t, &s, p, func() (*thing, error) {
		s.Drop()
		return &thing{func() { s.Drop(); closed = true }}, nil
	})
	early := closed
	s.Release()
	if early || !closed {
		t.Errorf("a thing dropped while opening: closed in use %v, closed after %v", early, closed)
	}
}

func TestHitAllocatesNothing(t *testing.T) {
	p := New(1)
	var s Slot[*thing]
	opens := 0
	allocs := testing.AllocsPerRun(100, func() {
		_, _ = s.Acquire(p, func() (*thing, error) { opens++; return openPlain() })
		s.Release()
	})
	if allocs != 0 || opens != 1 {
		t.Errorf("%v allocations a hit, %d opens", allocs, opens)
	}
}

type tracked struct {
	closed atomic.Bool
	live   *atomic.Int64
}

func (t *tracked) Close() error {
	t.closed.Store(true)
	t.live.Add(-1)
	return nil
}

func TestConcurrentUse(t *testing.T) {
	const limit = 3
	p := New(limit)
	var slots [8]Slot[*tracked]
	var live atomic.Int64
	open := func() (*tracked, error) {
		live.Add(1)
		return &tracked{live: &live}, nil
	}
	var workers sync.WaitGroup
	for seed := range uint64(8) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 5000 {
				s := &slots[random.IntN(len(slots))]
				got, err := s.Acquire(p, open)
				if random.IntN(10) == 0 {
					s.Drop()
				}
				if err != nil || got.closed.Load() {
					t.Errorf("closed while in use, or %v", err)
				}
				s.Release()
			}
		})
	}
	workers.Wait()
	if n := live.Load(); n > limit {
		t.Errorf("%d idle things are open", n)
	}
	for i := range slots {
		slots[i].Drop()
	}
	if n := live.Load(); n != 0 || p.open != 0 {
		t.Errorf("%d things are left, and the pool counts %d", n, p.open)
	}
}

func TestBufferHasTheSizeThatWasAskedFor(t *testing.T) {
	for _, size := range []int{0, 1, 4096, 4097, 8192, 2 << 20, 2<<20 + 1, 2<<20 + 2} {
		buffer := GetBuffer(size)
		if len(*buffer) != size || cap(*buffer) > max(2*size, smallestBuffer) {
			t.Errorf("asked for %d bytes, and got %d of %d", size, len(*buffer), cap(*buffer))
		}
		PutBuffer(buffer)
	}
}
