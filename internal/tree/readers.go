package tree

import (
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/fault"
)

// permitLookup keeps @ names for the log's readers. Even without an open, their
// sizes would tell each record's length and time.
func (s *Server) permitLookup(caller *fuse.Caller, dir *inode, name string) error {
	if _, isPartition := dir.node.(*partitionDir); isPartition && strings.HasPrefix(name, "@") {
		return s.permitReader(caller, dir)
	}
	return nil
}

// permitReader refuses a caller who may not read a partition's log. It guards
// what the kernel cannot, since one mode cannot stand for two conditions.
func (s *Server) permitReader(caller *fuse.Caller, partition *inode) error {
	if !s.allowOther || caller.Uid == 0 {
		return nil
	}
	log := s.stored(partition.childPath("log"), modeReadWrite)
	bit := uint32(syscall.S_IROTH)
	if caller.Uid == log.Uid {
		bit = syscall.S_IRUSR
	} else if groupDiffers := (log.bits>>3^log.bits)&bit != 0; groupDiffers && inGroup(caller, log.Gid) {
		bit = syscall.S_IRGRP
	}
	if log.bits&bit == 0 {
		return fault.New(syscall.EACCES, "it is only for those who may read %s", partition.childPath("log"))
	}
	return nil
}

// inGroup asks /proc, since a request carries no supplementary groups.
func inGroup(caller *fuse.Caller, gid uint32) bool {
	if caller.Gid == gid {
		return true
	}
	return slices.Contains(strings.Fields(procStatus(caller.Pid, "Groups")), strconv.FormatUint(uint64(gid), 10))
}
