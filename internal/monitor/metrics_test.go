package monitor

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/sys/handover"
)

// topicViewer may see only the topic that it names.
type topicViewer string

func (topicViewer) SeesAll() bool                { return false }
func (v topicViewer) SeesTopic(name string) bool { return name == string(v) }
func (topicViewer) SeesPartition(string) bool    { return true }
func (topicViewer) SeesCursors(string) bool      { return true }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestScrapeShowsAStoreThatHasNoMount(t *testing.T) {
	store, err := engine.Open(t.TempDir(), engine.Options{})
	check(t, err)
	defer store.Close()
	cleaning := cleaner.Start(store, cleaner.Options{})
	defer cleaning.Close()
	local := backend.Local{Store: store, Cleaner: cleaning, Shared: new(backend.Commons)}
	for _, name := range []string{"hidden", "shown"} {
		check(t, local.CreateTopic(name))
		topic, err := local.Topic(name)
		check(t, err)
		check(t, topic.CreatePartition(0, nil))
	}
	metrics := NewMetrics()
	metrics.ObserveSync(time.Millisecond)
	metrics.ObserveSync(time.Minute)

	journal := NewJournal(slog.New(slog.DiscardHandler), handover.Nowhere{})
	page, err := metrics.Scrape(t.Context(), Server{store, local, local.Shared, journal, 3}, topicViewer("shown"))
	check(t, err)
	for _, want := range []string{
		`end_offset{topic="shown",partition="0"} 0`,
		`refusals_total{topic="shown",errno="EIO"} 0`,
		`sync_duration_seconds_bucket{le="0.00025"} 0`,
		`sync_duration_seconds_bucket{le="0.001"} 1`,
		`sync_duration_seconds_bucket{le="+Inf"} 2`,
		`sync_duration_seconds_sum 60.001`,
		`restarts_total 3`,
	} {
		if !strings.Contains(page, "\ntopicfs_"+want+"\n") {
			t.Errorf("the page lacks %s:\n%s", want, page)
		}
	}
	if strings.Contains(page, "hidden") {
		t.Errorf("the page shows a topic that its viewer may not see:\n%s", page)
	}
}
