package enginetest

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover/handovertest"
)

// Config is a topic's settings, under Kafka's names.
type Config = map[string]string

// Epoch is the time at which a rig's clock starts.
var Epoch = time.UnixMilli(1_700_000_000_000)

// Rig is a store with the one partition events/0, on a fake clock and a disk that counts its use.
type Rig struct {
	T     TB
	Root  string // a temporary directory, which holds Dir
	Dir   string // the data directory
	Clock *clock.Fake

	// Each start replaces these.
	Disk      *CountingFS
	Store     *engine.Store
	Topic     *engine.Topic
	Partition *partition.Partition

	// Handover is nil unless the rig comes from NewRigWithHandover.
	Handover *handovertest.Memory

	mu      sync.Mutex // guards reports
	reports []string
}

// NewRig returns a running rig whose topic has the settings.
func NewRig(t *testing.T, settings Config) *Rig {
	t.Helper()
	return NewRigIn(t, t.TempDir(), engine.Options{}, settings)
}

// NewRigIn is NewRig in a given directory, and with options for the first start.
func NewRigIn(t TB, root string, opts engine.Options, settings Config) *Rig {
	t.Helper()
	r := &Rig{T: t, Root: root, Dir: filepath.Join(root, "data"), Clock: clock.NewFake(Epoch)}
	r.OpenStore(opts)
	r.Topic = r.AddTopic("events", settings)
	r.Partition = r.AddPartition(r.Topic, 0)
	return r
}

// AddTopic makes a topic with no partitions.
func (r *Rig) AddTopic(name string, settings Config) *engine.Topic {
	r.T.Helper()
	topic, err := r.Store.CreateTopic(name)
	Must(r.T, err)
	Must(r.T, topic.Configure(settings))
	return topic
}

// AddPartition makes an empty partition.
func (r *Rig) AddPartition(topic *engine.Topic, number int) *partition.Partition {
	r.T.Helper()
	p, err := topic.CreatePartition(number)
	Must(r.T, err)
	return p
}

// OpenStore opens the store on the rig's clock, and looks for no topic. The rig keeps the store's
// reports, and closes it at the end of the test.
func (r *Rig) OpenStore(opts engine.Options) {
	r.T.Helper()
	r.Disk = &CountingFS{}
	if opts.FS == nil {
		opts.FS = r.Disk
	}
	opts.Clock = r.Clock
	opts.Report = func(_ string, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reports = append(r.reports, err.Error())
	}
	store, err := engine.Open(r.Dir, opts)
	Must(r.T, err)
	r.Store = store
	r.T.Cleanup(func() { _ = store.Close() })
}

// Start opens the store again, with the disk's counts at zero.
func (r *Rig) Start() {
	r.T.Helper()
	r.StartWith(engine.Options{})
}

// StartWith is Start with options.
func (r *Rig) StartWith(opts engine.Options) {
	r.T.Helper()
	r.OpenStore(opts)
	r.findPartition("events", 0)
}

func (r *Rig) findPartition(topic string, number int) {
	r.T.Helper()
	var err error
	r.Topic, err = r.Store.Topic(topic)
	Must(r.T, err)
	r.Partition, err = r.Topic.Partition(r.T.Context(), number)
	Must(r.T, err)
}

// Stop closes the store cleanly.
func (r *Rig) Stop() {
	r.T.Helper()
	Must(r.T, r.Store.Close())
}

// Kill leaves the rig with the files that kill -9 would.
func (r *Rig) Kill() {
	r.T.Helper()
	dir, err := os.MkdirTemp(r.Root, "killed")
	Must(r.T, err)
	Must(r.T, os.CopyFS(dir, os.DirFS(r.Dir)))
	_ = r.Store.Close()
	Must(r.T, os.RemoveAll(r.Dir))
	r.Dir = dir
	r.TakeReports()
}

// TakeReports returns what the store has reported since the last call, a line for each report.
func (r *Rig) TakeReports() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	reports := strings.Join(r.reports, "\n")
	r.reports = nil
	return reports
}

// WantReport takes the reports, and fails unless one of them has the text.
func (r *Rig) WantReport(part string) {
	r.T.Helper()
	if reports := r.TakeReports(); !strings.Contains(reports, part) {
		r.T.Fatalf("no report says %q: %q", part, reports)
	}
}

// NowAndAfterRestarts checks the store as it is, after a kill, and after a clean stop.
func (r *Rig) NowAndAfterRestarts(check func()) {
	r.T.Helper()
	check()
	for _, stop := range []func(){r.Kill, r.Stop} {
		stop()
		r.Start()
		check()
		WantEqual(r.T, "reports", r.TakeReports(), "")
	}
	r.Stop()
	WantEqual(r.T, "damage", r.Problems(), "")
}

// NewRigWithHandover is NewRig for a store that saves what TakeOver needs.
func NewRigWithHandover(t *testing.T, settings Config) *Rig {
	t.Helper()
	saved := handovertest.Open(nil)
	r := NewRigIn(t, t.TempDir(), engine.Options{Handover: saved}, settings)
	r.Handover = saved
	return r
}

// TakeOver kills the store, and starts the next one with the state that it had saved. The test should then
// restore its open files, and call Handover.Resumed.
func (r *Rig) TakeOver() {
	r.T.Helper()
	left := r.Handover.Contents()
	r.Kill()
	r.Handover = handovertest.Open(left)
	r.StartWith(engine.Options{Handover: r.Handover})
}
