// Package stashtest hands a stash from one store to the next, for tests in which both are in one process.
package stashtest

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/stash"
)

// Contents is what a process leaves in its stash if it is killed at some moment.
type Contents []stash.Change

// Memory is a stash.Holder with files of its own.
type Memory struct {
	files stash.Files
	stash *stash.Stash
}

// Open returns the stash of a process that comes after the one that left the contents.
func Open(left Contents) (*Memory, error) {
	files, err := stash.NewFiles()
	if err != nil {
		return nil, err
	}
	earlier, err := stash.Open(files)
	if err != nil {
		return nil, err
	}
	earlier.Apply(left...)
	if err := earlier.Close(); err != nil {
		return nil, err
	}
	own, err := stash.Open(files)
	return &Memory{files, own}, err
}

// Stash implements stash.Holder.
func (m *Memory) Stash() *stash.Stash { return m.stash }

// Contents copies the values. Nothing may change them meanwhile.
func (m *Memory) Contents() (all Contents) {
	for kind := range stash.Kind(math.MaxUint8) {
		for _, key := range m.stash.Keys(kind) {
			all = append(all, stash.Put(key, m.stash.Get(key)))
		}
	}
	return all
}

// Close frees the memory. The store that used it must be closed.
func (m *Memory) Close() error {
	return errors.Join(m.stash.Close(), unix.Close(m.files[0]), unix.Close(m.files[1]))
}
