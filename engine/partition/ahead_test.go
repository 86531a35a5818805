package partition_test

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
)

// fetch returns what a client would be told, and what has been checked ahead for it.
func fetch(r *Rig, want segment.Want) (told string, _ partition.FetchResult, _ *segment.Ahead) {
	result, err := r.Partition.Fetch(r.T.Context(), want)
	stored := make([]byte, result.Size)
	if result.Size > 0 {
		_, readErr := syscall.Pread(int(result.Fd), stored, result.Position)
		Must(r.T, readErr)
		result.Release()
	}
	return fmt.Sprintf("%v %d %v %v %x", result.Bounds, result.Records, result.Aborted, err, stored), result, result.CheckAhead(want)
}

func TestCheckingAheadChangesNoAnswer(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	r := NewRig(t, Config{"segment.bytes": "2000"})
	r.Fill(200)
	want := segment.Want{Bytes: 300, AtLeastOne: true}
	checkedAhead := 0
	for range 300 {
		switch random.IntN(30) {
		case 0:
			Must(t, r.Partition.DeleteBefore(min(want.Offset+random.Int64N(3), r.Partition.End())))
		case 1:
			r.PackAll()
		case 2:
			want.Bytes = max(50, want.Bytes-20)
		case 3:
			want.Offset = max(0, want.Offset-1)
		default:
			r.Fill(random.IntN(5))
		}
		plain := want
		plain.Ahead = nil
		expected, _, _ := fetch(r, plain)
		told, result, ahead := fetch(r, want)
		WantEqual(t, "the answer", told, expected)
		want.Offset = min(max(want.Offset+result.Records, result.Start), result.End)
		want.Ahead = ahead
		if ahead != nil {
			checkedAhead++
		}
	}
	if checkedAhead < 50 {
		t.Errorf("only %d answers were checked ahead", checkedAhead)
	}
}

func TestCheckAheadCountsOnlyForAMoment(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(9)
	want := segment.Want{Bytes: 1, AtLeastOne: true}
	_, first, ahead := fetch(r, want)
	r.EditFile(r.SegmentFile(0, ".log"), func(log []byte) []byte {
		log[2*first.Size-2] ^= 1
		return log
	})
	want = segment.Want{Offset: 1, Bytes: first.Size, Ahead: ahead}
	_, second, _ := fetch(r, want)
	WantEqual(t, "the records that were not checked twice", second.Records, 1)

	r.Clock.Advance(time.Second)
	_, err := r.Partition.Fetch(t.Context(), want)
	WantError(t, err, syscall.EIO)
}
