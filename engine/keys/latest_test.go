package keys_test

import (
	"errors"
	"fmt"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

// addPartitions fills partitions 0, 1 and so on with records.
func addPartitions(r *Rig, records ...string) []*partition.Partition {
	r.T.Helper()
	var all []*partition.Partition
	for number, text := range records {
		p := r.Partition
		if number > 0 {
			p = r.AddPartition(r.Topic, number)
		}
		r.AppendTo(p, text)
		all = append(all, p)
	}
	return all
}

// latest returns a key's last record as "VALUE in PARTITION@OFFSET", or "none".
func latest(r *Rig, key string, partitions ...*partition.Partition) string {
	r.T.Helper()
	var found string
	err := r.Store.Keys().Latest(r.T.Context(), partitions, []byte(key), func(p *partition.Partition, rec *record.Record) error {
		found = fmt.Sprintf("%s in %d@%d", rec.Value, p.Number(), rec.Offset)
		return nil
	})
	if errors.Is(err, keys.ErrNoKey) {
		return "none"
	}
	Must(r.T, err)
	return found
}

func TestLatest(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		partitions []string
		want       string
	}{
		"no record":                          {[]string{"other=1"}, "none"},
		"the last offset, whatever its date": {[]string{"k=1@9 k=2@1 other=3"}, "2 in 0@1"},
		"a tombstone":                        {[]string{"k=1 k"}, "none"},
		"a value after a tombstone":          {[]string{"k=1 k k=2"}, "2 in 0@2"},
		"an empty value is no tombstone":     {[]string{"k=1 k="}, " in 0@1"},
		"the later date of two partitions":   {[]string{"k=1@2", "k=2@1"}, "1 in 0@0"},
		"the later partition in a tie":       {[]string{"k=1@1", "k=2@1"}, "2 in 1@0"},
		"a later tombstone in another":       {[]string{"k@2", "k=1@1"}, "none"},
		"an earlier tombstone in another":    {[]string{"k=1@2", "k@1"}, "1 in 0@0"},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewRig(t, nil)
			WantEqual(t, "the key", latest(r, "k", addPartitions(r, c.partitions...)...), c.want)
		})
	}
}

func TestLatestFollowsAppendsAndDeletion(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	partitions := addPartitions(r, "k=1@5", "k=2@3")
	WantEqual(t, "at first", latest(r, "k", partitions...), "1 in 0@0")
	r.AppendTo(r.Partition, "k=3@6")
	WantEqual(t, "after an append", latest(r, "k", partitions...), "3 in 0@1")
	Must(t, r.Partition.DeleteBefore(2))
	WantEqual(t, "after a deletion", latest(r, "k", partitions...), "2 in 1@0")
}

func TestATombstoneIsNeededWhileItHidesAValueInAnotherPartition(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	partitions := addPartitions(r, "alone@5 newer@5 deleted@5 older@5", "newer=1@9 deleted@1 older=1@1")
	firstNeeded := func() int64 {
		offset, err := r.Store.Keys().FirstNeededTombstone(t.Context(), r.Partition, 0, 4)
		Must(t, err)
		return offset
	}
	WantEqual(t, "the first needed tombstone", firstNeeded(), 3)
	Must(t, partitions[1].DeleteBefore(3))
	WantEqual(t, "the same once the value has gone", firstNeeded(), 4)
}
