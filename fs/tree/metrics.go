package tree

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/backend"
	"topicfs/internal/data/record"
	"topicfs/internal/metrics"
)

const metricsName = ".metrics"

func (f *OpenFile) countRead(reply Reply) {
	switch f.entry.node.(type) {
	case *viewFile, *followFile, *topicFile:
	default:
		return
	}
	name := strings.TrimSuffix(f.entry.Name, ".follow")
	if _, inSegments := f.entry.Parent.node.(*segmentsDir); inSegments {
		name = f.entry.Parent.Name
	}
	_, isValue := f.entry.Parent.node.(*keysDir)
	if f.entry.reads.Bytes.Add(int64(reply.Size)); !isValue && !strings.HasSuffix(name, ".batches") && !strings.HasSuffix(name, ".raw") {
		if reply.lines == 0 {
			reply.lines = countLines(reply.Bytes)
		}
		f.entry.reads.Records.Add(int64(reply.lines))
	}
}

func countLines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }

// scrape is one making of .metrics. Scripts and alerts rely on its names and labels.
type scrape struct {
	metrics.Page
	t      *Tree
	caller Caller
	// times has the timestamp of each record that a cursor is at. The next scrape need not read those again.
	times, earlierTimes map[cursorPlace]int64

	start, end, disk, failing, damaged, stale, cleanerFailing metrics.Family
	recordsIn, bytesIn, recordsOut, bytesOut                  metrics.Family
	lag, lagTime, overtaken                                   metrics.Family
	refusals, dropped, freed, cuts                            metrics.Family
}

type cursorPlace struct {
	log    *partition.Partition
	offset int64
}

func (t *Tree) metrics(ctx context.Context, caller Caller) (string, error) {
	s := &scrape{t: t, caller: caller, times: map[cursorPlace]int64{}}
	if earlier := t.cursorTimes.Load(); earlier != nil {
		s.earlierTimes = *earlier
	}
	s.declare()
	for partitions := t.backend.Survey(ctx); len(partitions) > 0; {
		count := slices.IndexFunc(partitions, func(p backend.Surveyed) bool { return p.Topic != partitions[0].Topic })
		if count < 0 {
			count = len(partitions)
		}
		s.addTopic(ctx, partitions[:count])
		partitions = partitions[count:]
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	s.addMount()
	t.cursorTimes.Store(&s.times)
	return s.Text()
}

func (s *scrape) declare() {
	s.start = s.Gauge("start_offset", "The first retained offset.")
	s.end = s.Gauge("end_offset", "The offset of the next record.")
	s.disk = s.Gauge("log_bytes", "The size of the partition's segments.")
	s.failing = s.Gauge("writes_failing", "1 if the last append or a sync has failed.")
	s.damaged = s.Gauge("damaged", "1 if a read has met damage in the topic.")
	s.stale = s.Gauge("replica_stale", "1 if the replica may be behind its cluster.")
	s.cleanerFailing = s.Gauge("cleaner_failing", "1 if the last retention or compaction of one of the topic's partitions failed.")
	s.recordsIn = s.Counter("appended_records_total", "Offsets that appends have taken.")
	s.bytesIn = s.Counter("appended_bytes_total", "Bytes that appends have stored.")
	s.recordsOut = s.Counter("read_records_total", "Lines that readers, and records that Kafka clients, have been given.")
	s.bytesOut = s.Counter("read_bytes_total", "Bytes that readers have been given.")
	s.lag = s.Gauge("cursor_lag_records", "Offsets from the cursor to the end.")
	s.lagTime = s.Gauge("cursor_lag_seconds", "The age of the record at the cursor, or 0 at the end.")
	s.overtaken = s.Gauge("cursor_overtaken", "1 if the cursor is before the start.")
	s.refusals = s.Counter("refusals_total", "Operations that failed.")
	s.dropped = s.Counter("dropped_lines_total", "Unfinished lines that could not be stored at the last close.")
	s.freed = s.Counter("cleaned_bytes_total", "Bytes of log that deletion and rewriting have removed.")
	s.cuts = s.Counter("budget_cuts_total", "Deletions that were made to stay within --max-bytes.")
}

func (s *scrape) may(path string, mode, want uint32) bool {
	return s.t.seesAll(s.caller) || s.t.allows(s.caller, s.t.stored(path, mode), want)
}

// addTopic sums over the partitions that the caller may read.
func (s *scrape) addTopic(ctx context.Context, partitions []backend.Surveyed) {
	name := partitions[0].Topic
	if !s.may(name, modeDir, unix.X_OK) {
		return
	}
	topic := metrics.Labels{}.With("topic", name)
	var sum partition.Meters
	cleanerFailing, shown := false, 0
	// An alert on a rise would miss the first error, if its series began only then.
	refusals := counts{dropped: 0, syscall.EIO: 0, syscall.ENOSPC: 0}
	for _, p := range partitions {
		number := strconv.Itoa(p.Number)
		if path := name + "/" + number; s.may(path, modeDir, unix.X_OK) && s.may(path+"/log", modeReadWrite, unix.R_OK) {
			m := s.addPartition(ctx, path, topic.With("partition", number), p)
			sum.DeletedBytes, sum.CompactedBytes, sum.QuotaCuts = sum.DeletedBytes+m.DeletedBytes, sum.CompactedBytes+m.CompactedBytes, sum.QuotaCuts+m.QuotaCuts
			sum.Damaged, cleanerFailing, shown = sum.Damaged || m.Damaged, cleanerFailing || p.Cleaner.Err != nil, shown+1
			refusals.add(s.t.journal.countsOf(path))
		}
	}
	if shown == 0 {
		return
	} else if shown == len(partitions) {
		refusals.add(s.t.journal.countsOf(name))
		reads, whole := s.t.commons.ReadsOf(name), topic.With("partition", "")
		s.recordsOut.Count(whole, reads.Records.Load())
		s.bytesOut.Count(whole, reads.Bytes.Load())
	}
	s.damaged.Flag(topic, sum.Damaged)
	s.cleanerFailing.Flag(topic, cleanerFailing)
	s.freed.Count(topic.With("by", "deletion"), sum.DeletedBytes)
	s.freed.Count(topic.With("by", "rewriting"), sum.CompactedBytes)
	s.cuts.Count(topic, sum.QuotaCuts)
	s.dropped.Count(topic, refusals[dropped])
	s.addRefusals(topic, refusals)
}

func (c counts) add(more counts) {
	for errno, count := range more {
		c[errno] += count
	}
}

func (s *scrape) addRefusals(labels metrics.Labels, c counts) {
	for _, errno := range slices.Sorted(maps.Keys(c)) {
		if errno != dropped {
			s.refusals.Count(labels.With("errno", unix.ErrnoName(errno)), c[errno])
		}
	}
}

func (s *scrape) addPartition(ctx context.Context, path string, labels metrics.Labels, p backend.Surveyed) partition.Meters {
	start, end, m, reads := p.Log.Start(), p.Log.End(), p.Log.Meters(), s.t.commons.ReadsOf(path)
	s.start.Count(labels, start)
	s.end.Count(labels, end)
	s.disk.Count(labels, m.DiskBytes)
	s.failing.Flag(labels, m.Failing || p.Refusing)
	s.recordsIn.Count(labels, m.AppendedOffsets)
	s.bytesIn.Count(labels, m.AppendedBytes)
	s.recordsOut.Count(labels, reads.Records.Load())
	s.bytesOut.Count(labels, reads.Bytes.Load())
	if s.t.backend.IsRemote() {
		s.stale.Flag(labels, p.Stale)
	}
	if len(p.Cursors) == 0 || !s.may(path+"/cursors", modeDir, unix.R_OK|unix.X_OK) {
		return m
	}
	for _, name := range slices.Sorted(maps.Keys(p.Cursors)) {
		offset, cursor := p.Cursors[name], labels.With("cursor", name)
		s.lag.Count(cursor, max(0, end-offset))
		if !s.t.backend.IsRemote() { // a replica's start is not the cluster's
			s.overtaken.Flag(cursor, offset < start)
		}
		if offset >= end {
			s.lagTime.Set(cursor, 0)
		} else if timestamp := s.timeAt(ctx, cursorPlace{p.Log, max(offset, start)}); timestamp >= 0 {
			s.lagTime.Set(cursor, max(0, float64(time.Now().UnixMilli()-timestamp)/1000))
		}
	}
	return m
}

// timeAt returns the timestamp of the first record from a place on, or -1.
func (s *scrape) timeAt(ctx context.Context, at cursorPlace) int64 {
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

// addMount adds what tells of no topic, which any user may see, as any may run df.
func (s *scrape) addMount() {
	if s.t.seesAll(s.caller) {
		s.addRefusals(metrics.Labels{}.With("topic", ""), s.t.journal.countsOf(""))
	}
	if used, limit := s.t.store.DiskUse(); limit > 0 {
		s.Gauge("budget_used_bytes", "The size of the data directory.").Count(nil, used)
		s.Gauge("budget_limit_bytes", "The value of --max-bytes.").Count(nil, limit)
	}
	if c := s.t.commons; c.Listening {
		s.Gauge("listener_connections", "Kafka clients' open connections.").Count(nil, c.Connections.Load())
		s.Counter("listener_refused_total", "Connections that were refused, or closed for what they sent.").Count(nil, c.RefusedConnections.Load())
	}
	if s.t.daemon != nil {
		s.Counter("restarts_total", "Workers that have died.").Count(nil, int64(s.t.daemon.About().Restarts))
	}
}
