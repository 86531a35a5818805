package quota_test

import (
	"strings"
	"syscall"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// unloadableEvents is a disk on which the partition events/0 cannot be loaded.
type unloadableEvents struct{ *CountingFS }

func (d unloadableEvents) OpenFile(path string, flag int) (vfs.File, error) {
	if strings.HasSuffix(path, "events-0/"+datadir.StateFile) {
		return nil, syscall.EIO
	}
	return d.CountingFS.OpenFile(path, flag)
}

func TestSmallTopicUsesHeadroomWhileTheLargestCannotLoad(t *testing.T) {
	t.Parallel()
	const limit = 8 << 20
	keep := Config{"retention.ms": "-1"}
	r := NewRigIn(t, t.TempDir(), engine.Options{MaxBytes: limit}, keep)
	r.AddPartition(r.AddTopic("small", keep), 0)
	value := record.Record{Value: make([]byte, 32<<10)}
	var err error
	for err == nil {
		_, err = r.Partition.Append(value)
	}
	WantError(t, err, datadir.ErrOverQuota)
	r.Stop()

	r.OpenStore(engine.Options{MaxBytes: limit, FS: unloadableEvents{&CountingFS{}}})
	r.WantReport("cannot load")
	topic, err := r.Store.Topic("small")
	Must(t, err)
	small, err := topic.Partition(t.Context(), 0)
	Must(t, err)
	for range 8 {
		Must(t, ErrorOf(small.Append(value)))
	}
}
