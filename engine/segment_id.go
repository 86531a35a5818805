package engine

import (
	"encoding/binary"
	"hash/fnv"

	"topicfs/internal/sys/vfs"
)

// SegmentID names a segment's retained records. It is a plain value.
type SegmentID struct {
	Base int64
	// Version changes if a byte of their rendering changes or moves. It is the same in every process.
	Version uint64
}

// id rests on the log's file, since whatever rewrites a segment makes a new one.
func (s *segment) id(from int64) (SegmentID, error) {
	if s.fileID.Load() == 0 && s.name.Load().log != "" {
		f, err := s.acquire()
		if err != nil {
			return SegmentID{}, err
		}
		s.fileID.Store(vfs.Identity(f))
		s.file.Release()
	}
	h := fnv.New64a()
	_ = binary.Write(h, binary.BigEndian, []uint64{s.fileID.Load(), uint64(from)}) // cannot fail
	if s.home.readUncommitted {
		_, _ = h.Write([]byte{1})
	}
	return SegmentID{s.base, h.Sum64()}, nil
}
