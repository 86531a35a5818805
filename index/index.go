// Package index keeps the sparse indexes of a segment: files of fixed-width entries, sorted in every
// column, that are mapped and binary-searched.
//
// New entries wait in memory and are written with pwrite, because a store into a mapping on a full disk is
// a SIGBUS. An index that is never flushed, or cannot be, works all the same. All methods are safe for
// concurrent use.
package index

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"sort"
	"sync"

	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// spillSize is how many bytes of new entries are worth a write.
const spillSize = 4096

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Digest is the count of an index's entries, and their CRC. Kafka's index files have no checksum, so the
// digest is saved elsewhere and given to Load.
type Digest struct {
	Entries int    `json:"entries"`
	Sum     uint32 `json:"crc32c"`
}

// Index is one index file and the entries not yet written to it. The fields above the locks never change.
type Index struct {
	fs       vfs.FS
	mappings *pool.Pool
	layout   Layout
	width    int

	// syncing is held for the whole of a Sync, and is taken before mu. It makes a second Sync wait
	// for the fsync that covers its entries.
	syncing sync.Mutex

	mu       sync.Mutex // guards the fields below
	path     string
	digest   Digest
	written  int    // entries in the file
	tail     []byte // entries after those
	unsynced bool
	syncErr  error // why an fsync failed; every later Sync returns it
	closed   bool
	// mapping is nil until the file is first read. A partition can have very many indexes that stay empty.
	mapping *pool.Slot[vfs.Mapping]
}

// New returns an empty index that will be written to path.
func New(fsys vfs.FS, mappings *pool.Pool, path string, layout Layout) *Index {
	return &Index{fs: fsys, mappings: mappings, path: path, layout: layout, width: layout.Width()}
}

// Load fills a new index from its file, which must start with entries that match the digest want. With
// trim, whatever follows them is cut off.
func (x *Index) Load(want Digest, trim bool) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	var size int64
	if info, err := x.fs.Stat(x.path); err == nil {
		size = info.Size()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	wantSize := int64(want.Entries) * int64(x.width)
	if size < wantSize {
		return fmt.Errorf("%s has %d of its %d bytes", x.path, size, wantSize)
	}
	x.written, x.digest = want.Entries, want
	var sum uint32
	if err := x.withWritten(func(b []byte) { sum = crc32.Checksum(b, castagnoli) }); err != nil {
		return err
	}
	if sum != want.Sum {
		return fmt.Errorf("%s does not match its checksum", x.path)
	}
	if trim && size > wantSize {
		x.unsynced = true
		return x.withFile(func(f vfs.File) error { return f.Truncate(wantSize) })
	}
	return nil
}

// Append adds an entry. It does no I/O.
func (x *Index) Append(e Entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tail = x.layout.append(x.tail, e)
	x.digest.Entries++
	x.digest.Sum = crc32.Update(x.digest.Sum, castagnoli, x.tail[len(x.tail)-x.width:])
}

// Digest returns the digest of all entries, written or not.
func (x *Index) Digest() Digest {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.digest
}

// Split is the result of a search: the entries on either side of a value.
type Split struct {
	Below, From       Entry // the last entry below the value, and the first from it on
	HasBelow, HasFrom bool
}

// Search finds where value falls in a column.
func (x *Index) Search(column int, value int64) (Split, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var s Split
	if x.closed {
		return s, fs.ErrClosed
	}
	err := x.withWritten(func(written []byte) {
		i := x.firstFrom(written, column, value)
		s.HasBelow = i > 0
		if s.HasBelow {
			s.Below = x.entry(written, i-1)
		}
		s.HasFrom = i < x.digest.Entries
		if s.HasFrom {
			s.From = x.entry(written, i)
		}
	})
	return s, err
}

func (x *Index) withWritten(use func([]byte)) error {
	if x.written == 0 {
		use(nil)
		return nil
	}
	if x.mapping == nil {
		x.mapping = new(pool.Slot[vfs.Mapping])
	}
	m, err := x.mapping.Acquire(x.mappings, x.openMapping)
	if err != nil {
		return err
	}
	defer x.mapping.Release()
	return vfs.Guard(func() { use(m.Bytes()) })
}

func (x *Index) unmap() {
	if x.mapping != nil {
		x.mapping.Drop()
	}
}

func (x *Index) openMapping() (vfs.Mapping, error) {
	f, err := x.fs.OpenFile(x.path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return f.Map(x.written * x.width)
}

func (x *Index) withFile(use func(vfs.File) error) error {
	flag := os.O_WRONLY
	if x.written == 0 { // Once entries are written, making a lost file anew would leave a hole in their place.
		flag |= os.O_CREATE
	}
	f, err := x.fs.OpenFile(x.path, flag)
	if err != nil {
		return err
	}
	err = use(f)
	return errors.Join(err, f.Close())
}

// Create makes the file exist even if there are no entries.
func (x *Index) Create() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.withFile(func(vfs.File) error { return nil })
}

// Spill writes the waiting entries if there are enough to be worth it.
func (x *Index) Spill() error { return x.flush(spillSize) }

// Flush writes the waiting entries.
func (x *Index) Flush() error { return x.flush(1) }

func (x *Index) flush(atLeast int) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.tail) < atLeast || x.closed {
		return nil
	}
	err := x.withFile(func(f vfs.File) error {
		_, err := f.WriteAt(x.tail, int64(x.written)*int64(x.width))
		return err
	})
	if err != nil {
		return err
	}
	x.written = x.digest.Entries
	x.tail = nil
	x.unsynced = true
	x.unmap()
	return nil
}

// EachFrom visits the entries in order, from the first whose column is at least value, until visit
// returns false. visit must not use the index.
func (x *Index) EachFrom(column int, value int64, visit func(Entry) bool) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return fs.ErrClosed
	}
	return x.withWritten(func(written []byte) {
		for i := x.firstFrom(written, column, value); i < x.digest.Entries; i++ {
			if !visit(x.entry(written, i)) {
				return
			}
		}
	})
}

// firstFrom returns the number of the first entry whose column is at least value.
func (x *Index) firstFrom(written []byte, column int, value int64) int {
	return sort.Search(x.digest.Entries, func(i int) bool { return x.entry(written, i)[column] >= value })
}

// entry returns entry number i, from the file's bytes or from those that wait in memory.
func (x *Index) entry(written []byte, i int) Entry {
	if i < x.written {
		return x.layout.decode(written[i*x.width:])
	}
	return x.layout.decode(x.tail[(i-x.written)*x.width:])
}

// Sync puts every entry on the disk. Appends and searches go on during the fsync. After one fsync has
// failed, Sync always fails, because the kernel may have dropped the data and a second fsync would not say so.
func (x *Index) Sync() error {
	x.syncing.Lock()
	defer x.syncing.Unlock()
	if err := x.Flush(); err != nil {
		return err
	}
	x.mu.Lock()
	path := x.path
	needed := x.unsynced && !x.closed
	syncErr := x.syncErr
	x.unsynced = false
	x.mu.Unlock()
	if !needed || syncErr != nil {
		return syncErr
	}
	f, err := x.fs.OpenFile(path, os.O_WRONLY)
	if err == nil {
		syncErr = f.Sync()
		err = errors.Join(syncErr, f.Close())
	}
	if err != nil {
		x.mu.Lock()
		x.unsynced, x.syncErr = true, syncErr
		x.mu.Unlock()
	}
	return err
}

// Path returns where the index is written.
func (x *Index) Path() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.path
}

// Move renames the index's file, which need not exist yet.
func (x *Index) Move(path string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := x.fs.Rename(x.path, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	x.path = path
	return nil
}

// Close unmaps the index and drops the waiting entries. Later searches fail.
func (x *Index) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed, x.tail = true, nil
	x.unmap()
}
