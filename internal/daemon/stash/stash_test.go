package stash

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/handover"
)

func newFiles(t *testing.T) Files {
	files, err := NewFiles()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Close(files[0]), unix.Close(files[1]) })
	return files
}

func mustOpen(t *testing.T, files Files) *Stash {
	s, err := Open(files)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestNextProcessFindsWhatAMapWouldHold(t *testing.T) {
	files := newFiles(t)
	random := rand.New(rand.NewPCG(1, 2))
	model := map[handover.Key][]byte{}
	s := mustOpen(t, files)
	for step := range 20_000 {
		key := handover.Key{Kind: handover.File, Name: []string{"", "t/0"}[random.IntN(2)], ID: random.Uint64N(20)}
		data := bytes.Repeat([]byte{byte(step)}, random.IntN([]int{100, 100, 100, 40_000}[step%4]))
		switch random.IntN(3) {
		case 0:
			s.Apply(handover.PutBytes(key, data), handover.Change{})
			model[key] = data
		case 1:
			s.Apply(handover.AppendBytes(key, data))
			model[key] = slices.Concat(model[key], data)
		default:
			s.Apply(handover.Delete(key))
			delete(model, key)
		}
		if step%7 == 0 && !bytes.Equal(s.Get(key), model[key]) {
			t.Fatalf("step %d: this process finds another value for %v", step, key)
		}
		if step%97 != 0 {
			continue
		}
		s = mustOpen(t, files)
		if len(s.Keys(handover.File)) != len(model) {
			t.Fatalf("step %d: %d keys, want %d", step, len(s.Keys(handover.File)), len(model))
		}
		for key, want := range model {
			if !bytes.Equal(s.Get(key), want) {
				t.Fatalf("step %d: %v has another value", step, key)
			}
		}
	}
	if s.inUse.generation().Load() < 10 {
		t.Error("the logs hardly ever changed places")
	}
}

func TestUncommittedWorkIsNotSeen(t *testing.T) {
	files := newFiles(t)
	key := handover.Key{Kind: handover.File}
	s := mustOpen(t, files)
	s.Apply(handover.PutBytes(key, []byte("old")))
	// The process dies in the middle of a change, and of a compaction.
	copy(s.inUse.bytes(s.inUse.add(int(s.inUse.end().Load()), handover.Replace, key, 3)), "new")
	s.spare.end().Store(uint64(s.spare.add(logHeader, handover.Replace, key, 1).end()))
	if got := mustOpen(t, files).Get(key); string(got) != "old" {
		t.Errorf("found %q", got)
	}
}

func TestMemoryGoesBack(t *testing.T) {
	s := mustOpen(t, newFiles(t))
	key := handover.Key{Kind: handover.Pending}
	s.Apply(handover.PutBytes(key, make([]byte, 20<<20)))
	s.Apply(handover.Delete(key))
	if size := len(s.inUse.memory) + len(s.spare.memory); size != 2*minLogSize {
		t.Errorf("an empty stash takes %d bytes", size)
	}
}
