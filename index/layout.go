package index

import (
	"encoding/binary"

	"topicfs/internal/sys/vfs"
)

// Entry is one row of an index. Columns that its Layout lacks are zero.
type Entry [3]int64

// Layout gives the width in bytes, 4 or 8, of each big-endian column.
type Layout []int

// Width is the size of one entry.
func (l Layout) Width() int {
	width := 0
	for _, w := range l {
		width += w
	}
	return width
}

// decode reads the entry at the start of b.
func (l Layout) decode(b []byte) Entry {
	var e Entry
	for i, w := range l {
		if w == 4 {
			e[i] = int64(binary.BigEndian.Uint32(b))
		} else {
			e[i] = int64(binary.BigEndian.Uint64(b))
		}
		b = b[w:]
	}
	return e
}

func (l Layout) append(dst []byte, e Entry) []byte {
	for i, w := range l {
		if w == 4 {
			dst = binary.BigEndian.AppendUint32(dst, uint32(e[i]))
		} else {
			dst = binary.BigEndian.AppendUint64(dst, uint64(e[i]))
		}
	}
	return dst
}

// ReadAll returns the entries of an index file, without the zeros that a broker
// pads its active indexes with.
func ReadAll(fsys vfs.FS, path string, layout Layout) ([]Entry, error) {
	data, err := vfs.ReadFile(fsys, path)
	var entries []Entry
	for width := layout.Width(); len(data) >= width; data = data[width:] {
		entries = append(entries, layout.decode(data))
	}
	for len(entries) > 0 && entries[len(entries)-1] == (Entry{}) {
		entries = entries[:len(entries)-1]
	}
	return entries, err
}
