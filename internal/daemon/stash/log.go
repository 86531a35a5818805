package stash

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/handover"
)

// A log is a file in memory. It begins with two words, its generation and its end. Changes
// follow, each with a header of changeHeader bytes, a name and a value:
//
//	action (1)  kind (1)  size of name (2)  size of value (4)  id (8)
//
// Only what lies before the end counts. So one store to that word commits any number of
// changes, and a process that is killed leaves all of them or none.
const (
	logHeader    = 16
	changeHeader = 16
	minLogSize   = 512 << 10
)

// log is a mapping of one such file. Stash.mu guards it.
type log struct {
	fd     int
	memory []byte
}

func (l *log) generation() *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&l.memory[0])) }
func (l *log) end() *atomic.Uint64        { return (*atomic.Uint64)(unsafe.Pointer(&l.memory[8])) }

func openLog(fd int) (*log, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	l := &log{fd: fd}
	return l, l.resize(max(int(stat.Size), minLogSize))
}

func (l *log) resize(size int) error {
	memory, err := l.remap(size)
	if err != nil {
		return fmt.Errorf("cannot get %d bytes of shared memory: %w", size, err)
	}
	l.memory = memory
	return nil
}

func (l *log) remap(size int) ([]byte, error) {
	if err := unix.Ftruncate(l.fd, int64(size)); err != nil {
		return nil, err
	}
	if l.memory == nil {
		return unix.Mmap(l.fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	return unix.Mremap(l.memory, size, unix.MREMAP_MAYMOVE)
}

// mustResize ends the process if it fails, as the runtime does when it runs out of memory.
func (l *log) mustResize(size int) {
	if err := l.resize(size); err != nil {
		panic(err)
	}
}

// extent is where some of a value lies in a log.
type extent struct{ at, size int }

func (e extent) end() int { return e.at + e.size }

func (l *log) bytes(e extent) []byte { return l.memory[e.at:e.end()] }

// add writes a change's header and name at a position, and returns the place for its value.
func (l *log) add(at int, what handover.Action, key handover.Key, size int) extent {
	value := extent{at + changeHeader + len(key.Name), size}
	if value.end() > len(l.memory) {
		l.mustResize(2 * value.end())
	}
	header := l.memory[at:]
	header[0] = byte(what)
	header[1] = byte(key.Kind)
	binary.LittleEndian.PutUint16(header[2:], uint16(len(key.Name)))
	binary.LittleEndian.PutUint32(header[4:], uint32(size))
	binary.LittleEndian.PutUint64(header[8:], key.ID)
	copy(header[changeHeader:], key.Name)
	return value
}

// replay visits the committed changes from a position on, and returns where they end.
func (l *log) replay(at int, visit func(handover.Action, handover.Key, extent)) int {
	for at < int(l.end().Load()) {
		header := l.memory[at:]
		name := extent{at + changeHeader, int(binary.LittleEndian.Uint16(header[2:]))}
		value := extent{name.end(), int(binary.LittleEndian.Uint32(header[4:]))}
		key := handover.Key{Kind: handover.Kind(header[1]), Name: string(l.bytes(name)), ID: binary.LittleEndian.Uint64(header[8:])}
		visit(handover.Action(header[0]), key, value)
		at = value.end()
	}
	return at
}
