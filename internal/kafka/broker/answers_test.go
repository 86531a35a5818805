package broker

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// exchange serves a request on a new connection, and returns the answer as a client would decode it.
func exchange[Response kmsg.Response](t testing.TB, s *Server, request kmsg.Request) Response {
	t.Helper()
	c := &connection{Server: s}
	defer c.freeAnswer()
	_, response, err := c.answer(frameOf(request))
	check(t, err)
	if fetched, ok := response.(*fetchResponse); ok {
		defer fetched.release()
	}
	decoded := request.ResponseKind()
	check(t, decoded.ReadFrom(response.AppendTo(nil)))
	return decoded.(Response)
}

func TestLargeAnswerWaitsForMemoryWithoutHoldingAny(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newServer(t)
		request := &kmsg.SASLAuthenticateRequest{}
		builds := 0
		describe := func(c *connection, size int) {
			c.describe(request, func() kmsg.Response {
				builds++
				return &kmsg.SASLAuthenticateResponse{SASLAuthBytes: make([]byte, size)}
			})
		}
		const size = 1 << 20
		check(t, s.memory.answers.Acquire(t.Context(), classMemory-3*size/2))
		slow, next := &connection{Server: s}, &connection{Server: s}
		describe(slow, size)
		go describe(next, size)
		synctest.Wait()
		if builds != 2 || len(next.frees) > 0 {
			t.Fatalf("after %d builds, the second answer has %d reservations", builds, len(next.frees))
		}
		describe(&connection{Server: s}, 100) // A small answer is not held up.
		if err := next.keepRoomFor(2 * largeRequest); !errors.Is(err, errNoRoomForAnswer) {
			t.Errorf("an answer that cannot be built again gets %v", err)
		}

		slow.freeAnswer()
		synctest.Wait()
		next.freeAnswer()
		if builds != 4 || !s.memory.answers.TryAcquire(3*size/2) {
			t.Errorf("after %d builds, not all memory is back", builds)
		}
	})
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestRequestThatWaitsForMemoryIsNotKeptDecoded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newServer(t)
		const waiting = 10
		frame := frameOf(&kmsg.DescribeConfigsRequest{Resources: make([]kmsg.DescribeConfigsRequestResource, maxItems)})
		check(t, s.memory.items.Acquire(t.Context(), classMemory))
		before := heapInUse()
		for range waiting {
			go func() {
				c := &connection{Server: s}
				defer c.freeAnswer()
				if _, response, err := c.answer(frame); response == nil {
					t.Errorf("there is no answer: %v", err)
				}
			}()
		}
		synctest.Wait()
		if each := (heapInUse() - before) / waiting; each > len(frame) {
			t.Errorf("a waiting request of %d bytes holds %d more", len(frame), each)
		}
		s.memory.items.Release(classMemory)
		synctest.Wait()
		if !s.memory.items.TryAcquire(classMemory) || !s.memory.decoding.TryAcquire(classMemory) {
			t.Error("not all memory is back")
		}
	})
}

func TestUnknownTagsCountAsItems(t *testing.T) {
	s, _ := newServer(t)
	request := &kmsg.DescribeTopicPartitionsRequest{Cursor: &kmsg.DescribeTopicPartitionsRequestCursor{}}
	for tag := range uint32(maxItems + 1) {
		request.Cursor.UnknownTags.Set(tag, nil)
	}
	if _, _, err := (&connection{Server: s}).answer(frameOf(request)); !errors.Is(err, errBadRequest) {
		t.Errorf("the request gets %v", err)
	}
}

func TestTopicThatIsDeletedWhileItsAnswerWaitsIsUnknown(t *testing.T) {
	s, _ := newServer(t)
	c := &connection{Server: s}
	asked := c.allTopics()[0]
	check(t, c.deleteTopic(&kmsg.DeleteTopicsResponseTopic{Topic: asked.name}))
	if code := c.describeTopic(asked, new(maxGaps)).ErrorCode; code != kerr.UnknownTopicOrPartition.Code {
		t.Errorf("the code is %d", code)
	}
}

func TestTopicThatIsNamedTwiceIsNotDeleted(t *testing.T) {
	s, _ := newServer(t)
	topic, err := s.Store.Topic("t")
	check(t, err)
	byID := kmsg.DeleteTopicsRequestTopic{TopicID: topic.ID()}
	for _, request := range []*kmsg.DeleteTopicsRequest{
		{Version: 5, TopicNames: []string{"t", "t"}},
		{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{byID, byID}},
		{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{byID, {Topic: new("t")}}},
	} {
		results := exchange[*kmsg.DeleteTopicsResponse](t, s, request).Topics
		if len(results) != 1 || results[0].ErrorCode != kerr.InvalidRequest.Code || topic.PartitionCount() != 1 {
			t.Fatalf("%+v gets %+v, and leaves %d partitions", request, results, topic.PartitionCount())
		}
	}
}

func TestOneAnswerShowsALimitedNumberOfMissingPartitions(t *testing.T) {
	s, _ := newServer(t)
	const fitting = maxGaps / (maxPartitions - 1)
	for i := range fitting + 1 {
		topic, err := s.Store.CreateTopic(fmt.Sprintf("gaps%02d", i))
		check(t, err)
		_, err = topic.CreatePartition(maxPartitions - 1)
		check(t, err)
	}
	for i, topic := range exchange[*kmsg.MetadataResponse](t, s, &kmsg.MetadataRequest{Version: 12}).Topics {
		if isRefused := topic.ErrorCode == kerr.InvalidTopicException.Code; isRefused != (i == fitting) {
			t.Errorf("%s has the code %d and %d partitions", *topic.Topic, topic.ErrorCode, len(topic.Partitions))
		}
	}
}
