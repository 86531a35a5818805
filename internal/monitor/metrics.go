package monitor

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	model "github.com/prometheus/client_model/go"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/backend"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Metrics makes pages of series for Prometheus. It is safe for concurrent use.
type Metrics struct {
	syncTimes prometheus.Histogram
	// cursorTimes has the timestamps that the last scrape read, so that a cursor which stands still costs no read.
	cursorTimes atomic.Pointer[map[recordID]int64]
}

type recordID struct {
	log    *partition.Partition
	offset int64
}

// NewMetrics returns metrics that have seen no sync yet.
func NewMetrics() *Metrics {
	seconds := []float64{0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10}
	m := &Metrics{syncTimes: prometheus.NewHistogram(prometheus.HistogramOpts{Name: syncTimesName, Buckets: seconds})}
	m.cursorTimes.Store(new(map[recordID]int64))
	return m
}

const syncTimesName = "sync_duration_seconds"

// ObserveSync counts one sync of a segment. It is meant for engine.Options.OnSync.
func (m *Metrics) ObserveSync(took time.Duration) { m.syncTimes.Observe(took.Seconds()) }

// Server is what a scrape describes.
type Server struct {
	Store   *engine.Store
	Backend backend.Backend
	Commons *backend.Commons
	Journal *Journal
	// Restarts counts the workers that have died.
	Restarts int
}

// Viewer is the user who asks for the metrics. A page leaves out what its viewer may not see.
type Viewer interface {
	SeesAll() bool
	SeesTopic(name string) bool
	// SeesPartition and SeesCursors are given a path of the form TOPIC/N.
	SeesPartition(path string) bool
	SeesCursors(path string) bool
}

// Scrape returns a page in Prometheus's text format.
func (m *Metrics) Scrape(ctx context.Context, server Server, viewer Viewer) (string, error) {
	s := &scrape{Server: server, viewer: viewer, times: map[recordID]int64{}, earlierTimes: *m.cursorTimes.Load()}
	s.declare()
	for rest := server.Backend.Survey(ctx); len(rest) > 0; {
		count := slices.IndexFunc(rest, func(p backend.Surveyed) bool { return p.Topic != rest[0].Topic })
		if count < 0 {
			count = len(rest)
		}
		s.addTopic(ctx, rest[:count])
		rest = rest[count:]
	}
	if viewer.SeesAll() { // Files that draw on several topics belong to none of them.
		s.addReads(backend.AllTopics, labels{}.with("topic", "").with("partition", ""))
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	var syncTimes model.Metric
	if err := m.syncTimes.Write(&syncTimes); err != nil {
		return "", err
	}
	s.addServer(&syncTimes)
	m.cursorTimes.Store(&s.times)
	return s.text()
}

// scrape is one page while it is being made.
type scrape struct {
	page
	Server
	viewer Viewer
	// These have the timestamps of the records that cursors are at, for this scrape and for the one before.
	times, earlierTimes map[recordID]int64

	start, end, disk, failing, damaged, stale, cleanerFailing family
	recordsIn, bytesIn, recordsOut, bytesOut                  family
	lag, lagTime, overtaken                                   family
	heldBack, openFor                                         family
	refusals, dropped, freed, cuts                            family
}

func (s *scrape) declare() {
	s.start = s.gauge("start_offset", "The first retained offset.")
	s.end = s.gauge("end_offset", "The offset of the next record.")
	s.disk = s.gauge("log_bytes", "The size of the partition's segments.")
	s.failing = s.gauge("writes_failing", "1 if the last append or a sync has failed.")
	s.damaged = s.gauge("damaged", "1 if a read has met damage in the topic.")
	s.stale = s.gauge("replica_stale", "1 if the replica may be behind its cluster.")
	s.cleanerFailing = s.gauge("cleaner_failing", "1 if the last retention or compaction of one of the topic's partitions failed.")
	s.recordsIn = s.counter("appended_records_total", "Offsets that appends have taken.")
	s.bytesIn = s.counter("appended_bytes_total", "Bytes that appends have stored.")
	s.recordsOut = s.counter("read_records_total", "Lines that readers, and records that Kafka clients, have been given.")
	s.bytesOut = s.counter("read_bytes_total", "Bytes that readers have been given.")
	s.lag = s.gauge("cursor_lag_records", "Offsets from the cursor to the end.")
	s.lagTime = s.gauge("cursor_lag_seconds", "The age of the record at the cursor, or 0 at the end.")
	s.overtaken = s.gauge("cursor_overtaken", "1 if the cursor is before the start.")
	s.heldBack = s.gauge("transaction_held_records", "Offsets from an open transaction's first record to the end of the log.")
	s.openFor = s.gauge("transaction_open_seconds", "The age of an open transaction.")
	s.refusals = s.counter("refusals_total", "Operations that failed.")
	s.dropped = s.counter("dropped_lines_total", "Unfinished lines that could not be stored at the last close.")
	s.freed = s.counter("cleaned_bytes_total", "Bytes of log that deletion and rewriting have removed.")
	s.cuts = s.counter("budget_cuts_total", "Deletions that were made to stay within --max-bytes.")
}

// addTopic adds a topic's partitions, and the sums over those that the viewer may see.
func (s *scrape) addTopic(ctx context.Context, partitions []backend.Surveyed) {
	name := partitions[0].Topic
	if !s.viewer.SeesTopic(name) {
		return
	}
	topic := labels{}.with("topic", name)
	// These two series exist from the start, or an alert on their rise would miss the first error.
	counts := Counts{Refusals: map[int]int64{int(syscall.EIO): 0, int(syscall.ENOSPC): 0}}
	var sum partition.Meters
	var cleanerFailing bool
	var shown int
	for _, p := range partitions {
		number := strconv.Itoa(p.Number)
		path := name + "/" + number
		if !s.viewer.SeesPartition(path) {
			continue
		}
		meters := s.addPartition(ctx, path, topic.with("partition", number), p)
		sum.DeletedBytes += meters.DeletedBytes
		sum.CompactedBytes += meters.CompactedBytes
		sum.QuotaCuts += meters.QuotaCuts
		sum.Damaged = sum.Damaged || meters.Damaged
		cleanerFailing = cleanerFailing || p.Cleaner.Err != nil
		counts.add(s.Journal.Counts(path))
		shown++
	}
	if shown == 0 {
		return
	}
	if shown == len(partitions) { // The topic's own files show every partition.
		counts.add(s.Journal.Counts(name))
		s.addReads(name, topic.with("partition", ""))
	}
	s.damaged.setFlag(topic, sum.Damaged)
	s.cleanerFailing.setFlag(topic, cleanerFailing)
	s.freed.set(topic.with("by", "deletion"), sum.DeletedBytes)
	s.freed.set(topic.with("by", "rewriting"), sum.CompactedBytes)
	s.cuts.set(topic, sum.QuotaCuts)
	s.dropped.set(topic, counts.DroppedLines)
	s.addRefusals(topic, counts)
}

func (s *scrape) addReads(path string, l labels) {
	reads := s.Commons.ReadsOf(path)
	s.recordsOut.set(l, reads.Records.Load())
	s.bytesOut.set(l, reads.Bytes.Load())
}

func (s *scrape) addRefusals(l labels, counts Counts) {
	for _, errno := range slices.Sorted(maps.Keys(counts.Refusals)) {
		s.refusals.set(l.with("errno", unix.ErrnoName(syscall.Errno(errno))), counts.Refusals[errno])
	}
}

func (s *scrape) addPartition(ctx context.Context, path string, l labels, p backend.Surveyed) partition.Meters {
	start, end := p.Log.Start(), p.Log.End()
	meters := p.Log.Meters()
	s.start.set(l, start)
	s.end.set(l, end)
	s.disk.set(l, meters.DiskBytes)
	s.failing.setFlag(l, meters.Failing || p.Refusing)
	s.recordsIn.set(l, meters.AppendedOffsets)
	s.bytesIn.set(l, meters.AppendedBytes)
	s.addReads(path, l)
	if s.Backend.IsRemote() {
		s.stale.setFlag(l, p.Stale)
	}
	s.addOldestTransaction(l, p.Log)
	if len(p.Cursors) == 0 || !s.viewer.SeesCursors(path) {
		return meters
	}
	for _, name := range slices.Sorted(maps.Keys(p.Cursors)) {
		offset := p.Cursors[name]
		cursor := l.with("cursor", name)
		s.lag.set(cursor, max(0, end-offset))
		if !s.Backend.IsRemote() { // A replica may start later than its cluster does, so its start proves nothing.
			s.overtaken.setFlag(cursor, offset < start)
		}
		if offset >= end {
			s.lagTime.set(cursor, 0)
		} else if timestamp := s.timeAt(ctx, recordID{p.Log, max(offset, start)}); timestamp >= 0 {
			s.lagTime.setFloat(cursor, max(0, float64(time.Now().UnixMilli()-timestamp)/1000))
		}
	}
	return meters
}

// addOldestTransaction adds the series for the transaction that holds a partition's readers back, if there is one.
func (s *scrape) addOldestTransaction(l labels, log *partition.Partition) {
	all := s.Store.Transactions().OpenIn(log)
	if len(all) == 0 {
		return
	}
	oldest := all[0]
	l = l.with("transaction", fault.Printable(oldest.Name))
	s.heldBack.set(l, log.LogEnd()-oldest.First)
	if !oldest.Began.IsZero() {
		s.openFor.setFloat(l, max(0, time.Since(oldest.Began).Seconds()))
	}
}

// timeAt returns the timestamp of the first record at or after an offset, or -1 if that cannot be read.
func (s *scrape) timeAt(ctx context.Context, at recordID) int64 {
	timestamp, known := s.earlierTimes[at]
	if !known {
		r, err := view.NewRecordReader(at.log, record.Offsets(at.offset, record.NoEnd))
		if err != nil {
			return -1
		}
		defer r.Close()
		record, err := r.Next(ctx)
		if err != nil {
			return -1
		}
		timestamp = record.Timestamp
	}
	s.times[at] = timestamp
	return timestamp
}

// addServer adds the series that belong to no topic. Any user may see most of them, just as any user may run df.
func (s *scrape) addServer(syncTimes *model.Metric) {
	if s.viewer.SeesAll() {
		s.addRefusals(labels{}.with("topic", ""), s.Journal.Counts(""))
	}
	s.histogram(syncTimesName, "How long syncs of segments have taken.", syncTimes)
	if used, limit := s.Store.DiskUse(); limit > 0 {
		s.gauge("budget_used_bytes", "The size of the data directory.").set(nil, used)
		s.gauge("budget_limit_bytes", "The value of --max-bytes.").set(nil, limit)
	}
	if s.Commons.Listening {
		s.gauge("listener_connections", "Kafka clients' open connections.").set(nil, s.Commons.Connections.Load())
		s.counter("listener_refused_total", "Connections that were refused, or closed for what they sent.").set(nil, s.Commons.RefusedConnections.Load())
	}
	s.counter("restarts_total", "Workers that have died.").set(nil, int64(s.Restarts))
}
