package vfs

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// blockSize is what a file's size is rounded up to, and what a directory counts as.
const blockSize = 4096

// Meter is an FS that keeps count of the space under one directory, two levels deep. Each
// file and directory in it belongs to an account.
type Meter struct {
	FS
	root      string
	accountOf AccountOf
	total     atomic.Int64

	mu       sync.Mutex // guards the fields below, and each meteredDir and meteredSize
	dirs     map[string]*meteredDir
	accounts map[string]int64
}

// AccountOf names the account of a file in a directory under the root, or with no file's name, of
// that directory. For what lies in the root itself, dirName is empty.
type AccountOf func(dirName, fileName string) string

type meteredDir struct {
	name  string // its first name, which decides its account even after a rename
	files map[string]*meteredSize
}

type meteredSize struct {
	dir     *meteredDir // nil once the file is removed
	account string
	bytes   int64
}

// NewMeter returns a meter that has counted nothing yet.
func NewMeter(fsys FS, root string, accountOf AccountOf) *Meter {
	return &Meter{FS: fsys, root: filepath.Clean(root), accountOf: accountOf, dirs: map[string]*meteredDir{}, accounts: map[string]int64{}}
}

// Count counts what the root holds already. Call it once, before any change under the root.
func (m *Meter) Count() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.countDir(m.root, "")
}

func (m *Meter) countDir(path, name string) error {
	m.addDir(path, name)
	entries, err := m.FS.ReadDir(path)
	for _, e := range entries {
		inner := filepath.Join(path, e.Name())
		info, err := m.FS.Stat(inner)
		if err != nil {
			continue // Whoever uses the file will get the error.
		}
		if !info.IsDir() {
			m.resize(m.sizeOf(inner), info.Size())
		} else if path == m.root {
			_ = m.countDir(inner, e.Name())
		}
	}
	return err
}

// Forget stops counting a file that Count found.
func (m *Meter) Forget(path string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.take(path)
}

// Total returns the bytes in use.
func (m *Meter) Total() int64 { return m.total.Load() }

// Used returns the bytes that one account uses.
func (m *Meter) Used(account string) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.accounts[account]
}

// The callers of charge, addDir, sizeOf and resize hold mu.

func (m *Meter) charge(account string, bytes int64) {
	m.accounts[account] += bytes
	if m.accounts[account] == 0 {
		delete(m.accounts, account)
	}
	m.total.Add(bytes)
}

func (m *Meter) addDir(path, name string) {
	m.dirs[path] = &meteredDir{name, map[string]*meteredSize{}}
	m.charge(m.accountOf(name, ""), blockSize)
}

// sizeOf returns the entry that counts a file's size. For a path outside the root, the entry belongs to no
// account.
func (m *Meter) sizeOf(path string) *meteredSize {
	dir := m.dirs[filepath.Dir(path)]
	name := filepath.Base(path)
	if dir == nil {
		return new(meteredSize)
	}
	if dir.files[name] == nil {
		dir.files[name] = &meteredSize{dir: dir, account: m.accountOf(dir.name, name)}
	}
	return dir.files[name]
}

func (m *Meter) resize(size *meteredSize, bytes int64) {
	bytes = (bytes + blockSize - 1) / blockSize * blockSize
	if size.dir != nil {
		m.charge(size.account, bytes-size.bytes)
	}
	size.bytes = bytes
}

// take stops counting a file, and returns its size. The caller holds mu.
func (m *Meter) take(path string) *meteredSize {
	size := m.sizeOf(path)
	if size.dir != nil {
		m.charge(size.account, -size.bytes)
		delete(size.dir.files, filepath.Base(path))
		size.dir = nil
	}
	return size
}

// after runs note with mu held, unless the change has failed.
func (m *Meter) after(err error, note func()) error {
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		note()
	}
	return err
}

// OpenFile implements FS.
func (m *Meter) OpenFile(path string, flag int) (File, error) {
	f, err := m.FS.OpenFile(path, flag)
	if flag&(os.O_WRONLY|os.O_RDWR) == 0 {
		return f, err
	}
	err = m.after(err, func() {
		size := m.sizeOf(path)
		f = (meteredFile{f, m, size})
		if flag&os.O_TRUNC != 0 {
			m.resize(size, 0)
		}
	})
	return f, err
}

// Mkdir implements FS.
func (m *Meter) Mkdir(path string) error {
	return m.after(m.FS.Mkdir(path), func() {
		if filepath.Dir(path) == m.root {
			m.addDir(path, filepath.Base(path))
		}
	})
}

// Remove implements FS.
func (m *Meter) Remove(path string) error {
	return m.after(m.FS.Remove(path), func() {
		if dir := m.dirs[path]; dir != nil {
			for name := range dir.files { // Another program must have removed these, since the directory was empty.
				m.take(filepath.Join(path, name))
			}
			m.charge(m.accountOf(dir.name, ""), -blockSize)
			delete(m.dirs, path)
		}
		m.take(path)
	})
}

// Rename implements FS. A directory keeps its account.
func (m *Meter) Rename(from, to string) error {
	return m.after(m.FS.Rename(from, to), func() {
		if dir := m.dirs[from]; dir != nil {
			delete(m.dirs, from)
			m.dirs[to] = dir
			return
		}
		size := m.take(from)
		m.take(to)
		size.dir = m.dirs[filepath.Dir(to)]
		if size.dir != nil {
			size.dir.files[filepath.Base(to)] = size
			size.account = m.accountOf(size.dir.name, filepath.Base(to))
			m.charge(size.account, size.bytes)
		}
	})
}

type meteredFile struct {
	File
	meter *Meter
	size  *meteredSize
}

func (f meteredFile) WriteAt(p []byte, position int64) (int, error) {
	n, err := f.File.WriteAt(p, position)
	f.meter.mu.Lock()
	defer f.meter.mu.Unlock()
	if end := position + int64(n); n > 0 && end > f.size.bytes {
		f.meter.resize(f.size, end)
	}
	return n, err
}

// DropCleanPages passes the call on, since the wrapper would hide a simulated file's own method.
func (f meteredFile) DropCleanPages(position int64) { DropCleanPages(f.File, position) }

func (f meteredFile) Truncate(size int64) error {
	return f.meter.after(f.File.Truncate(size), func() { f.meter.resize(f.size, size) })
}
