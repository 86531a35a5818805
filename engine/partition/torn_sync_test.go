package partition_test

import (
	"syscall"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
)

func TestTornTailIsReportedEvenIfTheSyncOfItsCutFails(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(5)
	r.Kill()
	r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func(b []byte) []byte { return b[:len(b)-1] })
	disk := &CountingFS{}
	disk.FailLogSyncs(syscall.EIO)
	r.OpenStore(engine.Options{FS: disk})
	r.WantReport("its bytes are kept in")
}
