package engine

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestLastBatchCutAtEveryByte(t *testing.T) {
	eachShape(t, func(t *testing.T, s *sampleStore, _, summaries bool) {
		for _, bad := range []int{s.firstOf(20) - 1, len(s.batches) - 1} {
			b := s.batches[bad]
			for kept := range b.Size {
				if kept < b.Size-1 && !sampled(kept, 11) {
					continue
				}
				s.try(t, fmt.Sprintf("batch=%d,kept=%d", bad, kept), func(r *rig) {
					must(r.t, os.Truncate(r.segmentFile(b.Segment, datadir.LogSuffix), b.Position+int64(kept)))
					if !summaries {
						r.removeSummaries()
					}
					wantEqual(r.t, "whether verify objects", len(r.verify()) > 0, true)
					r.start()
					if b.Segment == 20 {
						r.wantReport("were synced, but are no longer")
						wantEqual(r.t, "the end", r.p.End(), b.FirstOffset)
						wantEqual(r.t, "torn files", len(r.files(datadir.TornSuffix)), min(kept, 1))
					} else {
						s.wantOnlyLost(r, bad)
					}
					r.stop()
					s.wantRepaired(r, bad)
				})
			}
		}
	})
}

func (s *sampleStore) wantRepaired(r *rig, bad int) (said string) {
	r.t.Helper()
	said = r.repair()
	r.start()
	for _, way := range []string{"reader", "view text", "view jsonl"} {
		got, err := r.readBy(way, 0, record.NoEnd)
		must(r.t, err)
		wantEqual(r.t, way+" after the repair", got, s.want(way, 0, bad)+s.want(way, bad+1, len(s.batches)))
	}
	end := r.p.End()
	r.fill(1)
	r.wantText(end, record.NoEnd, numbered(end, end+1))
	return said
}

func TestFlippedBits(t *testing.T) {
	const offsetAndLength, epochEnd = 12, 16
	eachShape(t, func(t *testing.T, s *sampleStore, compacted, summaries bool) {
		n := 0
		for bad, b := range s.batches {
			for bit := range 8 * b.Size {
				at := bit / 8
				// No checksum covers the leader epoch, and nothing reads it. Under the
				// checksum one bit of a byte stands for all.
				if b.Segment == 0 || at >= offsetAndLength && (at < epochEnd || bit%8 != at%8) {
					continue
				}
				// The one flip that a quick run must try would carry the end far ahead.
				if n++; !sampled(n, 97) && (bad < len(s.batches)-1 || bit != 48) {
					continue
				}
				s.try(t, fmt.Sprintf("batch=%d,byte=%d,bit=%d", bad, at, bit%8), func(r *rig) {
					var flipped []byte
					r.editFile(r.segmentFile(b.Segment, datadir.LogSuffix), func(log []byte) []byte {
						flipped = log[b.Position:][:b.Size]
						flipped[at] ^= 1 << (bit % 8)
						return log
					})
					if !summaries {
						r.removeSummaries()
					}
					if moved := record.StoredOffset(flipped); compacted && !summaries && b.Segment == 10 && moved != b.FirstOffset && 10 <= moved && moved < 20 {
						s.wantOtherSegments(r) // nothing is left to tell this from a gap
						return
					}
					wantEqual(r.t, "whether verify objects", len(r.verify()) > 0, true)
					r.start()
					wantEqual(r.t, "the end", r.p.End(), s.end)
					s.wantOnlyLost(r, bad)
					r.stop()
					if said := s.wantRepaired(r, bad); !strings.Contains(said, " lost; its bytes are kept in ") {
						r.t.Fatalf("the repair said %q", said)
					}
					wantEqual(r.t, "the end after the repair and an append", r.p.End(), s.end+1)
					wantSlice(r.t, "the bytes kept", r.readFile(r.files(datadir.DamagedSuffix)[0]), flipped)
				})
			}
		}
	})
}

// wantOtherSegments repairs, and checks all but the middle segment.
func (s *sampleStore) wantOtherSegments(r *rig) {
	r.t.Helper()
	r.repair()
	r.start()
	from, to := s.firstOf(10), s.firstOf(20)
	s.wantRange(r, 0, from)
	s.wantRange(r, to, len(s.batches))
}

func (s *sampleStore) firstOf(segment int64) int {
	return slices.IndexFunc(s.batches, func(b segment.BatchInfo) bool { return b.Segment == segment })
}

func TestRuinedSideFilesCostNoRecord(t *testing.T) {
	ruins := map[string]func([]byte) []byte{
		"deleted": nil,
		"emptied": func([]byte) []byte { return nil },
		"halved":  func(b []byte) []byte { return b[:len(b)/2] },
		"padded":  func(b []byte) []byte { return append(b, make([]byte, 96)...) },
		"zeroed":  func(b []byte) []byte { return make([]byte, len(b)) },
		"garbled": func(b []byte) []byte { return bytes.Repeat([]byte{0x7f, 1, 0xfe}, len(b)/3+1)[:len(b)] },
		"flipped": func(b []byte) []byte {
			return append(b[:max(len(b)-1, 0):max(len(b)-1, 0)], 1^append([]byte{0}, b...)[len(b)])
		},
	}
	n := 0
	for _, compacted := range []bool{false, true} {
		s := newSampleStore(t, compacted, "4096", 1500)
		must(t, os.WriteFile(filepath.Join(s.dir, datadir.StartCheckpoint), []byte("0\n1\nevents 0 0\n"), 0o600))
		paths, _ := filepath.Glob(s.dir + "/events-0/*")
		for _, path := range append(paths, s.dir+"/events"+datadir.TopicSuffix, s.dir+"/"+datadir.DefaultsFile, s.dir+"/"+datadir.StartCheckpoint, s.dir+"/"+datadir.ReserveFile) {
			name := strings.TrimPrefix(path, s.dir+"/")
			for _, ruin := range slices.Sorted(maps.Keys(ruins)) {
				for _, mountFirst := range []bool{true, false} {
					if n++; strings.HasSuffix(name, datadir.LogSuffix) || !sampled(n, 9) {
						continue
					}
					s.try(t, fmt.Sprintf("compacted=%t,%s,%s,mount=%t", compacted, filepath.Base(name), ruin, mountFirst), func(r *rig) {
						if path := filepath.Join(r.dir, name); ruins[ruin] == nil {
							must(r.t, os.Remove(path))
						} else {
							r.editFile(path, ruins[ruin])
						}
						if !mountFirst {
							r.repair()
						}
						r.start()
						s.wantNoEarlyRetention(r)
						s.wantRange(r, 0, len(s.batches))
						s.wantRange(r, 7, 9)
						for _, b := range s.batches {
							if offset, err := r.p.OffsetAt(r.t.Context(), b.MaxTimestamp); b.Records > 0 {
								must(r.t, err)
								wantEqual(r.t, "the offset at a time", offset, b.FirstOffset)
							}
						}
						r.stop()
						r.repair()
						wantEqual(r.t, "files of removed records", len(r.files(datadir.DamagedSuffix))+len(r.files(datadir.TornSuffix)), 0)
					})
				}
			}
		}
	}
}

func TestRepairOfWholeSegments(t *testing.T) {
	eachShape(t, func(t *testing.T, s *sampleStore, _, summaries bool) {
		for name, ruin := range map[string]func(*rig, string){
			"deleted": func(r *rig, path string) { must(r.t, os.Remove(path)) },
			"emptied": func(r *rig, path string) { must(r.t, os.Truncate(path, 0)) },
			"zeroed":  func(r *rig, path string) { r.editFile(path, func(b []byte) []byte { return make([]byte, len(b)) }) },
		} {
			s.try(t, name, func(r *rig) {
				if ruin(r, r.segmentFile(10, datadir.LogSuffix)); !summaries {
					r.removeSummaries()
				}
				before, after := s.want("view text", 0, s.firstOf(10)), s.want("view text", s.firstOf(20), len(s.batches))
				r.start()
				text, err := r.text(0, record.NoEnd)
				wantError(r.t, err, syscall.EIO)
				wantEqual(r.t, "the text before the damage", text, before)
				r.wantText(20, record.NoEnd, after)
				r.stop()
				if said := r.repair(); !strings.Contains(said, "offsets 10 to 19 are lost") {
					r.t.Fatalf("the repair said %q", said)
				}
				wantEqual(r.t, "a second repair", r.repair(), "")
				r.start()
				r.wantText(0, record.NoEnd, before+after)
			})
		}
	})
}

func TestRepairOfAnEmptySegmentsSummary(t *testing.T) {
	r := newRig(t, nil)
	r.stop()
	must(t, os.WriteFile(r.segmentFile(0, datadir.SummarySuffix), []byte("garbled"), 0o600))
	r.repair()
}
