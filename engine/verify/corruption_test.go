package verify_test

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

	. "topicfs/engine/enginetest"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestLastBatchCutAtEveryByte(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, s *sampleStore, _, summaries bool) {
		for _, bad := range []int{s.firstOf(20) - 1, len(s.batches) - 1} {
			b := s.batches[bad]
			for kept := range b.Size {
				if kept < b.Size-1 && !sampled(kept, 11) {
					continue
				}
				s.try(t, fmt.Sprintf("batch=%d,kept=%d", bad, kept), func(r *Rig) {
					Must(r.T, os.Truncate(r.SegmentFile(b.Segment, datadir.LogSuffix), b.Position+int64(kept)))
					if !summaries {
						removeSummaries(r)
					}
					WantEqual(r.T, "whether verify objects", len(findDamage(r)) > 0, true)
					r.Start()
					if b.Segment == 20 {
						r.WantReport("were synced, but are no longer")
						WantEqual(r.T, "the end", r.Partition.End(), b.FirstOffset)
						WantEqual(r.T, "torn files", len(r.Files(datadir.TornSuffix)), min(kept, 1))
					} else {
						s.wantOnlyLost(r, bad)
					}
					r.Stop()
					s.wantRepaired(r, bad)
				})
			}
		}
	})
}

func (s *sampleStore) wantRepaired(r *Rig, bad int) (said string) {
	r.T.Helper()
	said = repair(r)
	r.Start()
	for _, way := range []string{"reader", "view text", "view jsonl"} {
		got, err := readBy(r, way, 0, record.NoEnd)
		Must(r.T, err)
		WantEqual(r.T, way+" after the repair", got, s.want(way, 0, bad)+s.want(way, bad+1, len(s.batches)))
	}
	end := r.Partition.End()
	r.Fill(1)
	r.WantText(end, record.NoEnd, Numbered(end, end+1))
	return said
}

func TestFlippedBits(t *testing.T) {
	t.Parallel()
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
				n++
				if !sampled(n, 97) && (bad < len(s.batches)-1 || bit != 48) {
					continue
				}
				s.try(t, fmt.Sprintf("batch=%d,byte=%d,bit=%d", bad, at, bit%8), func(r *Rig) {
					var flipped []byte
					r.EditFile(r.SegmentFile(b.Segment, datadir.LogSuffix), func(log []byte) []byte {
						flipped = log[b.Position:][:b.Size]
						flipped[at] ^= 1 << (bit % 8)
						return log
					})
					if !summaries {
						removeSummaries(r)
					}
					if moved := record.StoredOffset(flipped); compacted && !summaries && b.Segment == 10 && moved != b.FirstOffset && 10 <= moved && moved < 20 {
						s.wantOtherSegments(r) // nothing is left to tell this from a gap
						return
					}
					WantEqual(r.T, "whether verify objects", len(findDamage(r)) > 0, true)
					r.Start()
					WantEqual(r.T, "the end", r.Partition.End(), s.end)
					s.wantOnlyLost(r, bad)
					r.Stop()
					if said := s.wantRepaired(r, bad); !strings.Contains(said, " lost; its bytes are kept in ") {
						r.T.Fatalf("the repair said %q", said)
					}
					WantEqual(r.T, "the end after the repair and an append", r.Partition.End(), s.end+1)
					WantSlice(r.T, "the bytes kept", r.ReadFile(r.Files(datadir.DamagedSuffix)[0]), flipped)
				})
			}
		}
	})
}

// wantOtherSegments repairs, and checks all but the middle segment.
func (s *sampleStore) wantOtherSegments(r *Rig) {
	r.T.Helper()
	repair(r)
	r.Start()
	from, to := s.firstOf(10), s.firstOf(20)
	s.wantRange(r, 0, from)
	s.wantRange(r, to, len(s.batches))
}

func (s *sampleStore) firstOf(base int64) int {
	return slices.IndexFunc(s.batches, func(b segment.BatchInfo) bool { return b.Segment == base })
}

func TestRuinedSideFilesCostNoRecord(t *testing.T) {
	t.Parallel()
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
		Must(t, os.WriteFile(filepath.Join(s.dir, datadir.StartCheckpoint), []byte("0\n1\nevents 0 0\n"), 0o600))
		paths, _ := filepath.Glob(s.dir + "/events-0/*")
		for _, path := range append(paths, s.dir+"/events"+datadir.TopicSuffix, s.dir+"/"+datadir.DefaultsFile, s.dir+"/"+datadir.StartCheckpoint, s.dir+"/"+datadir.ReserveFile) {
			name := strings.TrimPrefix(path, s.dir+"/")
			for _, ruin := range slices.Sorted(maps.Keys(ruins)) {
				for _, mountFirst := range []bool{true, false} {
					n++
					if strings.HasSuffix(name, datadir.LogSuffix) || !sampled(n, 9) {
						continue
					}
					s.try(t, fmt.Sprintf("compacted=%t,%s,%s,mount=%t", compacted, filepath.Base(name), ruin, mountFirst), func(r *Rig) {
						if path := filepath.Join(r.Dir, name); ruins[ruin] == nil {
							Must(r.T, os.Remove(path))
						} else {
							r.EditFile(path, ruins[ruin])
						}
						if !mountFirst {
							repair(r)
						}
						r.Start()
						s.wantNoEarlyRetention(r)
						s.wantRange(r, 0, len(s.batches))
						s.wantRange(r, 7, 9)
						for _, b := range s.batches {
							if offset, err := r.Partition.OffsetAt(r.T.Context(), b.MaxTimestamp); b.Records > 0 {
								Must(r.T, err)
								WantEqual(r.T, "the offset at a time", offset, b.FirstOffset)
							}
						}
						r.Stop()
						repair(r)
						WantEqual(r.T, "files of removed records", len(r.Files(datadir.DamagedSuffix))+len(r.Files(datadir.TornSuffix)), 0)
					})
				}
			}
		}
	}
}

func TestRepairOfWholeSegments(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, s *sampleStore, _, summaries bool) {
		for name, ruin := range map[string]func(*Rig, string){
			"deleted": func(r *Rig, path string) { Must(r.T, os.Remove(path)) },
			"emptied": func(r *Rig, path string) { Must(r.T, os.Truncate(path, 0)) },
			"zeroed":  func(r *Rig, path string) { r.EditFile(path, func(b []byte) []byte { return make([]byte, len(b)) }) },
		} {
			s.try(t, name, func(r *Rig) {
				ruin(r, r.SegmentFile(10, datadir.LogSuffix))
				if !summaries {
					removeSummaries(r)
				}
				before := s.want("view text", 0, s.firstOf(10))
				after := s.want("view text", s.firstOf(20), len(s.batches))
				r.Start()
				text, err := r.Text(0, record.NoEnd)
				WantError(r.T, err, syscall.EIO)
				WantEqual(r.T, "the text before the damage", text, before)
				r.WantText(20, record.NoEnd, after)
				r.Stop()
				if said := repair(r); !strings.Contains(said, "offsets 10 to 19 are lost") {
					r.T.Fatalf("the repair said %q", said)
				}
				WantEqual(r.T, "a second repair", repair(r), "")
				r.Start()
				r.WantText(0, record.NoEnd, before+after)
			})
		}
	})
}

func TestRepairOfAnEmptySegmentsSummary(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Stop()
	Must(t, os.WriteFile(r.SegmentFile(0, datadir.SummarySuffix), []byte("garbled"), 0o600))
	repair(r)
}
