package partition

import (
	"encoding/json"
	"math"
	"testing"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
)

// Releases 1 and 2 read the state file without its field "only". They must never allow less than was saved.
func TestStateKeepsFeaturesForEarlierReleases(t *testing.T) {
	for _, gaps := range []segment.GapRule{segment.NoGaps, segment.GapsInsideSegments, segment.GapsAnywhere} {
		for _, transactions := range []bool{false, true} {
			want := features{gaps: gaps, transactions: transactions}
			var saved, read state
			saved.setMayHave(want)
			data, err := json.Marshal(saved)
			if err == nil {
				err = json.Unmarshal(data, &read)
			}
			if err != nil || read.mayHave() != want {
				t.Errorf("%+v came back from %s as %+v, %v", want, data, read.mayHave(), err)
			}
			read.Only = ""
			if earlier := read.mayHave(); earlier.with(want) != earlier {
				t.Errorf("an earlier release reads %+v as %+v", want, earlier)
			}
		}
	}
}

func TestLargestStateFitsOneSector(t *testing.T) {
	const longest = math.MinInt64
	s := state{
		Synced: longest, Start: longest, Compacted: longest, LastStamp: longest, Abutting: true, Only: onlyTransactions, UnsavedEpoch: math.MaxInt32,
		Arrival: arrival{Born: longest, Name: math.MaxUint32, At: longest, ProducersFrom: longest},
	}
	if size := len(datadir.Envelope(s, stateSize)); size != stateSize {
		t.Errorf("the state takes %d bytes", size)
	}
}
