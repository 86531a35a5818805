package tests

import (
	endian "encoding/binary"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// forEachListeningRelease unpacks the data of each release that has a listener and a key index, and runs test on it.
func forEachListeningRelease(t *testing.T, test func(t *testing.T, s *site)) {
	for _, release := range pinnedReleases(t) {
		if filepath.Base(release) == "1" {
			continue
		}
		t.Run(filepath.Base(release), func(t *testing.T) {
			s := newSite(t)
			s.unpack(release)
			test(t, s)
		})
	}
}

func TestReleasesKnowTheirProducers(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *site) {
		s.mount("--listen", "0")
		client := dial(t, s.findListener())
		send := func(batch []byte) kmsg.ProduceResponseTopicPartition {
			return ask[*kmsg.ProduceResponse](client, produceRequest("produced", 0, batch), 9).Topics[0].Partitions[0]
		}
		var last kmsg.RecordBatch
		for offset := range int64(4) {
			retry := []byte(readFile(t, fmt.Sprintf("%s/produced/0/@%d..+1.batches", s.mnt, offset)))
			endian.BigEndian.PutUint64(retry, 0) // a producer sends no offset
			check(t, last.ReadFrom(retry))
			if got := send(retry); got.ErrorCode != 0 || got.BaseOffset != offset {
				t.Errorf("the retry of offset %d got offset %d and %v", offset, got.BaseOffset, kerr.ErrorForCode(got.ErrorCode))
			}
		}
		s.wantOutput(`cat $MNT/produced/0/end`, "4\n")

		later := func(step int32) []byte {
			return producedBatch(last.ProducerID, last.ProducerEpoch, last.FirstSequence+step, 1, last.MaxTimestamp)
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
	forEachListeningRelease(t, func(t *testing.T, s *site) {
		s.mount("--listen", "0")
		e := s.findListener()
		for group, offset := range map[string]int64{"billing": 3, "my app": 1} {
			offsets, err := e.admin(t).FetchOffsets(patiently(t), group)
			check(t, err)
			if got := offsets["produced"][0]; got.At != offset || got.Metadata != "note of "+group {
				t.Errorf("group %q has %+v", group, got)
			}
			member := e.member(t, group, kgo.ConsumeTopics("produced"))
			wantText(t, group, poll(t, member, 1), fmt.Sprintln("produced", offset))
			member.Close()
		}
	})
}

func TestReleasesHideAbortedTransactions(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *site) {
		const committed = "committed\ncommitted too\n"
		s.mount("--listen", "0")
		consumer := s.findListener().client(t, kgo.ConsumeTopics("transactions"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		wantText(t, "a consumer", poll(t, consumer, 2), committed)
		consumer.Close()
		s.wantOutput(`cat $MNT/transactions/0/log`, committed)
		s.wantOutput(`cd $MNT/transactions/keys; grep '' *`, "kept:committed too\nshared:committed\n")
		s.unmount()
		s.mount("--read-uncommitted")
		s.wantOutput(`cat $MNT/transactions/0/log`, "committed\naborted\naborted too\ncommitted too\n")
	})
}

func TestReleasesKeepTheirKeys(t *testing.T) {
	forEachListeningRelease(t, func(t *testing.T, s *site) {
		const firstKeys = `cd $MNT/indexed/keys; ls | wc -l; grep '' k[0-6]`
		s.sh(`ls $DATA/indexed-0/topicfs.keys.*`)
		s.mount()
		s.wantOutput(firstKeys, "39\nk0:8160\nk2:after the index\nk4:8164\nk5:newer, in another partition\nk6:8166\n")

		s.sh(`printf '%s\t%s\n' k0 '\N' k1 back k6 changed >> $MNT/indexed/0/log.kv`)
		const changed = "39\nk1:back\nk2:after the index\nk4:8164\nk5:newer, in another partition\nk6:changed\n"
		s.wantOutput(firstKeys, changed)
		s.unmount()
		s.mount()
		s.wantOutput(firstKeys, changed)
	})
}
