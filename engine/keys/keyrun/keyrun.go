// Package keyrun is the files of the key index. A run says, for one range of a partition's offsets,
// where each key's last record is. It is sorted by the keys' hashes, and never changes.
//
// A run is blocks of up to blockEntries entries, then the first 8 bytes of each block's first hash, and
// the count of entries. Each block, and that ending, is followed by its CRC-32C. Integers are big-endian.
package keyrun

import (
	"bufio"
	"cmp"
	"container/heap"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"slices"
)

const (
	entrySize    = 32
	blockEntries = 32
	blockSize    = blockEntries*entrySize + crc32.Size
	tombstoneBit = 1 << 63
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// ErrDamaged means that a run must be made again.
	ErrDamaged = errors.New("a file of the key index is damaged")
)

// Hash stands for a key. It is half of a SHA-256, so no writer can make two keys share one.
type Hash [2]uint64

// HashOf returns a key's hash.
func HashOf(key []byte) Hash {
	sum := sha256.Sum256(key)
	return Hash{be.Uint64(sum[:]), be.Uint64(sum[8:])}
}

func (h Hash) compare(other Hash) int {
	if h[0] != other[0] {
		return cmp.Compare(h[0], other[0])
	}
	return cmp.Compare(h[1], other[1])
}

// Entry is a key's last record.
type Entry struct {
	Hash      Hash
	place     uint64
	Timestamp int64
}

// NewEntry returns the entry for a record.
func NewEntry(key []byte, offset, timestamp int64, isTombstone bool) Entry {
	e := Entry{HashOf(key), uint64(offset), timestamp}
	if isTombstone {
		e.place |= tombstoneBit
	}
	return e
}

// Offset returns the record's offset.
func (e Entry) Offset() int64 { return int64(e.place &^ tombstoneBit) }

// IsTombstone reports whether the record deletes its key.
func (e Entry) IsTombstone() bool { return e.place&tombstoneBit != 0 }

func decode(b []byte) Entry {
	return Entry{Hash{be.Uint64(b), be.Uint64(b[8:])}, be.Uint64(b[16:]), int64(be.Uint64(b[24:]))}
}

// Source gives entries in order of hash, with no hash twice, until io.EOF.
type Source func() (Entry, error)

// Sorted gives each key's last entry. It reorders entries but loses none, and uses them until the source has ended.
func Sorted(entries []Entry) Source {
	slices.SortFunc(entries, func(a, b Entry) int {
		if order := a.Hash.compare(b.Hash); order != 0 {
			return order
		}
		return cmp.Compare(b.Offset(), a.Offset())
	})
	return func() (e Entry, err error) {
		if len(entries) == 0 {
			return e, io.EOF
		}
		e = entries[0]
		for len(entries) > 0 && entries[0].Hash == e.Hash {
			entries = entries[1:]
		}
		return e, nil
	}
}

// Run is what is kept in memory of a run's file: its count of entries, and the first hash of each block.
type Run struct {
	Count  int64
	fences []uint64
}

func withChecksum(b []byte) []byte { return be.AppendUint32(b, crc32.Checksum(b, castagnoli)) }

func withoutChecksum(b []byte) ([]byte, error) {
	if body := b[:len(b)-crc32.Size]; crc32.Checksum(body, castagnoli) == be.Uint32(b[len(body):]) {
		return body, nil
	}
	return nil, ErrDamaged
}

// Write writes a run.
func Write(to io.Writer, entries Source) (*Run, error) {
	r, out, block := new(Run), bufio.NewWriterSize(to, 256<<10), make([]byte, 0, blockSize)
	for {
		e, err := entries()
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if len(block) == blockSize-crc32.Size || err != nil && len(block) > 0 {
			if _, err := out.Write(withChecksum(block)); err != nil {
				return nil, err
			}
			block = block[:0]
		}
		if err != nil {
			break
		}
		r.Count++
		if len(block) == 0 {
			r.fences = append(r.fences, e.Hash[0])
		}
		block = be.AppendUint64(be.AppendUint64(be.AppendUint64(be.AppendUint64(block, e.Hash[0]), e.Hash[1]), e.place), uint64(e.Timestamp))
	}
	ending, _ := binary.Append(nil, be, append(r.fences, uint64(r.Count))) // It cannot fail for these types.
	_, _ = out.Write(withChecksum(ending))                                 // Flush returns any error.
	return r, out.Flush()
}

func blocksFor(count int64) int64 { return (count + blockEntries - 1) / blockEntries }

// blocksEnd returns where the blocks of so many entries end.
func blocksEnd(count int64) int64 { return count*entrySize + blocksFor(count)*crc32.Size }

func readAt(from io.ReaderAt, dst []byte, position int64) error {
	n, err := from.ReadAt(dst, position)
	if n == len(dst) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return ErrDamaged
	}
	return err
}

// Open reads the ending of a run of the given size.
func Open(from io.ReaderAt, size int64) (*Run, error) {
	var last [8 + crc32.Size]byte
	if err := readAt(from, last[:], max(0, size-int64(len(last)))); err != nil {
		return nil, err
	}
	count := int64(be.Uint64(last[:]))
	if count < 0 || count > size || size != blocksEnd(count)+8*blocksFor(count)+int64(len(last)) {
		return nil, ErrDamaged
	}
	ending := make([]byte, size-blocksEnd(count))
	if err := readAt(from, ending, blocksEnd(count)); err != nil {
		return nil, err
	}
	r := &Run{count, make([]uint64, blocksFor(count))}
	_, err := withoutChecksum(ending)
	for i := range r.fences {
		r.fences[i] = be.Uint64(ending[8*i:])
	}
	return r, err
}

// Find returns the entry for a hash, if there is one.
func (r *Run) Find(from io.ReaderAt, hash Hash) (_ Entry, found bool, err error) {
	var buffer [blockSize]byte
	first, _ := slices.BinarySearch(r.fences, hash[0])
	for i := max(0, first-1); i < len(r.fences) && r.fences[i] <= hash[0]; i++ {
		block := buffer[:min(blockSize, blocksEnd(r.Count)-int64(i)*blockSize)]
		if err := readAt(from, block, int64(i)*blockSize); err != nil {
			return Entry{}, false, err
		}
		if block, err = withoutChecksum(block); err != nil {
			return Entry{}, false, err
		}
		for ; len(block) > 0; block = block[entrySize:] {
			if be.Uint64(block) == hash[0] && be.Uint64(block[8:]) == hash[1] {
				return decode(block), true, nil
			}
		}
	}
	return Entry{}, false, nil
}

// Entries gives all of a run's entries, in order of hash.
func (r *Run) Entries(from io.ReaderAt) Source {
	const blocksAtOnce = 8
	var buffer, unchecked, block []byte
	var position int64
	return func() (e Entry, err error) {
		if len(block) == 0 && len(unchecked) == 0 {
			size := min(blocksAtOnce*blockSize, blocksEnd(r.Count)-position)
			if size == 0 {
				return e, io.EOF
			}
			buffer = slices.Grow(buffer[:0], int(size))[:size]
			if err := readAt(from, buffer, position); err != nil {
				return e, err
			}
			unchecked, position = buffer, position+size
		}
		if len(block) == 0 {
			size := min(blockSize, len(unchecked))
			if block, err = withoutChecksum(unchecked[:size]); err != nil {
				return e, err
			}
			unchecked = unchecked[size:]
		}
		e, block = decode(block), block[entrySize:]
		return e, nil
	}
}

// Found is an entry, and the index of the source that gave it.
type Found struct {
	Entry
	Source int
}

// heads is a heap of each source's next entry.
type heads []Found

func (h heads) Len() int      { return len(h) }
func (h heads) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *heads) Push(x any)   { *h = append(*h, x.(Found)) }
func (h *heads) Pop() any     { *h = (*h)[:len(*h)-1]; return nil }

func (h heads) Less(i, j int) bool {
	order := h[i].Hash.compare(h[j].Hash)
	return order < 0 || order == 0 && h[i].Source < h[j].Source
}

// grouper gives, for each hash in order, the entries of all the sources that have it.
type grouper struct {
	sources []Source
	heads   heads
	begun   bool
	group   []Found
}

func (g *grouper) next() ([]Found, error) {
	for i := 0; !g.begun && i < len(g.sources); i++ {
		if e, err := g.sources[i](); err == nil {
			heap.Push(&g.heads, Found{e, i})
		} else if !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	g.begun, g.group = true, g.group[:0]
	for len(g.heads) > 0 && (len(g.group) == 0 || g.heads[0].Hash == g.group[0].Hash) {
		g.group = append(g.group, g.heads[0])
		if e, err := g.sources[g.heads[0].Source](); err == nil {
			g.heads[0].Entry = e
			heap.Fix(&g.heads, 0)
		} else if errors.Is(err, io.EOF) {
			heap.Pop(&g.heads)
		} else {
			return nil, err
		}
	}
	if len(g.group) == 0 {
		return nil, io.EOF
	}
	return g.group, nil
}

// Groups gives, for each hash, the entries of all the sources that have it, in the sources' order.
// A group is valid until the next.
func Groups(sources []Source) iter.Seq2[[]Found, error] {
	return func(yield func([]Found, error) bool) {
		for g := (grouper{sources: sources}); ; {
			group, err := g.next()
			if errors.Is(err, io.EOF) || !yield(group, err) || err != nil {
				return
			}
		}
	}
}

// Merged gives each key's entry from the last source that has one, unless its offset is below start.
func Merged(sources []Source, start int64) Source {
	g := grouper{sources: sources}
	return func() (Entry, error) {
		for {
			group, err := g.next()
			if err != nil {
				return Entry{}, err
			}
			if last := group[len(group)-1]; last.Offset() >= start {
				return last.Entry, nil
			}
		}
	}
}
