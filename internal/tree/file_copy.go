package tree

import (
	"cmp"
	"context"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/ingest"
)

// replicaFile takes batches that keep their offsets.
type replicaFile struct {
	s *Server
	p backend.Partition
}

var _ interface {
	file
	syncer
} = (*replicaFile)(nil)

func (*replicaFile) mode() uint32  { return modeWriteOnly }
func (f *replicaFile) sync() error { return f.p.Sync() }

func (f *replicaFile) stat(context.Context) (int64, time.Time, error) { return 0, f.s.started, nil }

func (f *replicaFile) open(flags openFlags) (handle, error) {
	store, err := f.p.Replicator()
	return &appendHandle{writer: ingest.NewReplica(store), target: f}, cmp.Or(err, checkWriteOnly(flags))
}
