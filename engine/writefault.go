package engine

import "topicfs/internal/fault"

// writeFault is a disk error or an open transaction that the last append met. Unlike a
// failed sync it leaves the partition usable, and the next append tries again.
type writeFault struct {
	cause error
	// clearsAt is the free space at which a full disk has room for that append.
	clearsAt int64
}

// noteWrite remembers how the disk took an append of size bytes.
func (p *Partition) noteWrite(size int, err error) {
	if err == nil {
		p.lastFault.Store(nil)
		return
	}
	free, _ := p.fs.FreeBytes(p.store.dir) // if it is unknown, any room will do
	p.lastFault.Store(&writeFault{err, min(free, NoEnd-int64(size)) + int64(size)})
}

// currentWriteFault says why an append is likely to fail now, or returns nil.
func (p *Partition) currentWriteFault() error {
	last := p.lastFault.Load()
	if last != nil && !fault.IsFull(last.cause) {
		return last.cause
	}
	if p.store.readOnly {
		return nil
	}
	if free, err := p.fs.FreeBytes(p.store.dir); err == nil && (free == 0 || last != nil && free < last.clearsAt) {
		return errDiskFull
	}
	return nil
}
