package releases

import (
	endian "encoding/binary"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// forEachListeningRelease unpacks the data of each release that has a listener and a key index, and runs test on it.
func forEachListeningRelease(t *testing.T, test func(t *testing.T, s *Site)) {
	for _, release := range pinnedReleases(t) {
		if filepath.Base(release) == "1" {
			continue
		}
		t.Run(filepath.Base(release), func(t *testing.T) {
			s := NewSite(t)
			unpack(s, release)
			test(t, s)
		})
	}
}

func TestReleasesKnowTheirProducers(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *Site) {
		s.Mount("--listen", "0")
		client := Dial(t, s.FindListener())
		send := func(batch []byte) kmsg.ProduceResponseTopicPartition {
			return Ask[*kmsg.ProduceResponse](client, ProduceRequest("produced", 0, batch), 9).Topics[0].Partitions[0]
		}
		var last kmsg.RecordBatch
		for offset := range int64(4) {
			retry := []byte(ReadFile(t, fmt.Sprintf("%s/produced/0/@%d..+1.batches", s.Mnt, offset)))
			endian.BigEndian.PutUint64(retry, 0) // a producer sends no offset
			Check(t, last.ReadFrom(retry))
			if got := send(retry); got.ErrorCode != 0 || got.BaseOffset != offset {
				t.Errorf("the retry of offset %d got offset %d and %v", offset, got.BaseOffset, kerr.ErrorForCode(got.ErrorCode))
			}
		}
		s.WantOutput(`cat $MNT/produced/0/end`, "4\n")

		later := func(step int32) []byte {
			return ProducedBatch(last.ProducerID, last.ProducerEpoch, last.FirstSequence+step, 1, last.MaxTimestamp)
		}
		if got := send(later(2)); got.ErrorCode != kerr.OutOfOrderSequenceNumber.Code {
			t.Errorf("a batch that skips a number got %v", kerr.ErrorForCode(got.ErrorCode))
		}
		if got := send(later(1)); got.ErrorCode != 0 || got.BaseOffset != 4 {
			t.Errorf("the next batch got offset %d and %v", got.BaseOffset, kerr.ErrorForCode(got.ErrorCode))
		}
	})
}

func TestReleasesKeepTheirGroups(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *Site) {
		s.Mount("--listen", "0")
		e := s.FindListener()
		for group, offset := range map[string]int64{"billing": 3, "my app": 1} {
			offsets, err := e.Admin(t).FetchOffsets(Patiently(t), group)
			Check(t, err)
			if got := offsets["produced"][0]; got.At != offset || got.Metadata != "note of "+group {
				t.Errorf("group %q has %+v", group, got)
			}
			member := e.Member(t, group, kgo.ConsumeTopics("produced"))
			WantText(t, group, Poll(t, member, 1), fmt.Sprintln("produced", offset))
			member.Close()
		}
	})
}

func TestReleasesHideAbortedTransactions(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *Site) {
		const committed = "committed\ncommitted too\n"
		s.Mount("--listen", "0")
		consumer := s.FindListener().Client(t, kgo.ConsumeTopics("transactions"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		WantText(t, "a consumer", Poll(t, consumer, 2), committed)
		consumer.Close()
		s.WantOutput(`cat $MNT/transactions/0/log`, committed)
		s.WantOutput(`cd $MNT/transactions/keys; grep '' *`, "kept:committed too\nshared:committed\n")
		s.Unmount()
		s.Mount("--read-uncommitted")
		s.WantOutput(`cat $MNT/transactions/0/log`, "committed\naborted\naborted too\ncommitted too\n")
	})
}

func TestReleasesKeepTheirKeys(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *Site) {
		const firstKeys = `cd $MNT/indexed/keys; ls | wc -l; grep '' k[0-6]`
		s.Sh(`ls $DATA/indexed-0/topicfs.keys.*`)
		s.Mount()
		s.WantOutput(firstKeys, "39\nk0:8160\nk2:after the index\nk4:8164\nk5:newer, in another partition\nk6:8166\n")

		s.Sh(`printf '%s\t%s\n' k0 '\N' k1 back k6 changed >> $MNT/indexed/0/log.kv`)
		const changed = "39\nk1:back\nk2:after the index\nk4:8164\nk5:newer, in another partition\nk6:changed\n"
		s.WantOutput(firstKeys, changed)
		s.Unmount()
		s.Mount()
		s.WantOutput(firstKeys, changed)
	})
}
