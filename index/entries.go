package index

import (
	"io/fs"
	"sort"
)

// EachFrom visits the entries in order, from the first whose column is at least value, until visit
// returns false. visit must not use the index.
func (x *Index) EachFrom(column int, value int64, visit func(Entry) bool) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return fs.ErrClosed
	}
	return x.withWritten(func(written []byte) {
		first := sort.Search(x.digest.Entries, func(i int) bool { return x.entry(written, i)[column] >= value })
		for i := first; i < x.digest.Entries; i++ {
			if !visit(x.entry(written, i)) {
				return
			}
		}
	})
}

// entry returns entry number i, from the file's bytes or from those that wait in memory.
func (x *Index) entry(written []byte, i int) Entry {
	if i < x.written {
		return x.layout.decode(written[i*x.width:])
	}
	return x.layout.decode(x.tail[(i-x.written)*x.width:])
}
