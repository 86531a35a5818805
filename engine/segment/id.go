package segment

import (
	"encoding/binary"
	"hash/fnv"

	"topicfs/internal/sys/vfs"
)

// ID names a segment's retained records. It is a plain value.
type ID struct {
	Base int64
	// Version changes if a byte of their rendering changes or moves. It is the same in every process.
	Version uint64
}

// ID rests on the log's file, since whatever rewrites a segment makes a new one.
func (s *Segment) ID(from int64) (ID, error) {
	if s.fileID.Load() == 0 && s.name.Load().log != "" {
		f, err := s.acquire()
		if err != nil {
			return ID{}, err
		}
		s.fileID.Store(vfs.Identity(f))
		s.file.Release()
	}
	h := fnv.New64a()
	_ = binary.Write(h, binary.BigEndian, []uint64{s.fileID.Load(), uint64(from)}) // cannot fail
	if s.home.ReadUncommitted {
		_, _ = h.Write([]byte{1})
	}
	return ID{s.Base, h.Sum64()}, nil
}
