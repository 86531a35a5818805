package broker

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"topicfs/internal/data/record"
)

// The manual lists these limits, so change it with them.
const (
	maxConnections = 1000 // connectionLimit may lower this.
	maxProduce     = record.MaxSize + 1<<20
	maxRequest     = 1 << 20 // for any request but Produce
	maxFetch       = 50 << 20
	// maxItems bounds the topics, partitions, settings and so on that one request names, all together.
	maxItems      = 30_000
	maxPartitions = 10_000  // of a topic that is made or grown, or that has gaps
	maxGaps       = 100_000 // the missing partitions that one answer shows

	maxFetchWait    = 30 * time.Second
	idleTimeout     = 10 * time.Minute
	transferTimeout = 30 * time.Second
	stopPatience    = 500 * time.Millisecond // how long a stop waits for clients to take their last responses
	// Large requests and usual ones have classMemory each, so that neither kind starves the other. Small
	// ones are not counted.
	smallRequest, largeRequest = 4 << 10, 2 << 20
	classMemory                = 144 << 20
	decodedExpansion           = 140 // the most memory that one byte of a request can take as a structure

	// An answer takes about this much for each item of its request. That of a Fetch has no messages, so it takes less.
	itemMemory, fetchItemMemory = 3 << 10, 512
	smallAnswer                 = 64 << 10 // An answer up to this size is not counted.
	buildersOfAKind             = 2
)

// connectionLimit keeps the listener to three eighths of the process's descriptors: for each connection its
// socket and a segment, and as many segments again. The store takes half.
func connectionLimit() int64 {
	limit := unix.Rlimit{Cur: 8 * maxConnections}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int64(min(limit.Cur/8, maxConnections))
}

// memory bounds the memory of the requests under way. Decoding has a share of its own. That is never held
// while waiting for anything, so a slow client cannot hold up the decoding of others. A request takes from
// the other shares in the order of these fields.
type memory struct {
	usual, large, decoding, items, answers *semaphore.Weighted
	builders                               *sync.Map // It maps a kind of request to a wait.Semaphore.
}

func newMemory() memory {
	share := func() *semaphore.Weighted { return semaphore.NewWeighted(classMemory) }
	return memory{share(), share(), share(), share(), share(), new(sync.Map)}
}

func take(ctx context.Context, from *semaphore.Weighted, size, weight int) (free func(), err error) {
	if size <= smallRequest {
		return func() {}, nil
	}
	return func() { from.Release(int64(weight)) }, from.Acquire(ctx, int64(weight))
}

func (m memory) forFrame(ctx context.Context, size int) (free func(), err error) {
	if size > largeRequest {
		return take(ctx, m.large, size, size)
	}
	return take(ctx, m.usual, size, size)
}

func (m memory) forDecoding(ctx context.Context, key kmsg.Key, size int) (free func(), err error) {
	if key == kmsg.Produce { // Its records are not copied, and checkProduce bounds the count of its other parts.
		size = min(size, maxItems)
	}
	return take(ctx, m.decoding, size, size*decodedExpansion)
}

// itemsWeight is how much of memory.items a request takes. That covers the decoded request, and an answer that has
// a result for each of its items.
func itemsWeight(key kmsg.Key, items int) int64 {
	size := items * itemMemory
	if key == kmsg.Fetch {
		size = items * fetchItemMemory
	}
	if size <= smallAnswer {
		return 0
	}
	return int64(size)
}

// checkProduce counts the items of a Produce before it is decoded, since it may be too large to decode blindly.
// It also refuses tagged fields, since the protocol defines none for Produce.
func checkProduce(body []byte, request kmsg.Request) bool {
	r := kbin.Reader{Src: body}
	items, tags := 0, uint32(0)
	count, skipBytes := r.ArrayLen, r.NullableBytes
	skipString := func() { r.Span(max(0, int(r.Int16()))) }
	noteTags := func() {}
	if request.IsFlexible() {
		count, skipBytes = r.CompactArrayLen, r.CompactNullableBytes
		skipString = func() { r.CompactNullableBytes() }
		noteTags = func() { tags |= r.Uvarint() }
	}
	if request.GetVersion() >= 3 {
		skipString() // This skips the transactional id.
	}
	r.Span(2 + 4) // This skips acks and the time-out.
	for topics := count(); topics > 0 && items <= maxItems; topics-- {
		if request.GetVersion() >= produceByID {
			r.Uuid()
		} else {
			skipString()
		}
		for partitions := count(); partitions > 0 && items <= maxItems; partitions-- {
			r.Int32()
			skipBytes()
			noteTags()
			items++
		}
		noteTags()
		items++
	}
	noteTags()
	return r.Ok() && items <= maxItems && tags == 0
}

// countItems counts the elements of all the lists in a request, and its unknown tagged fields.
// Each can cost far more to answer than to ask.
func countItems(v reflect.Value) (items int) {
	switch {
	case v.Kind() == reflect.Pointer:
		items = countItems(v.Elem())
	case v.Kind() == reflect.Map:
		items = v.Len()
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			items += countItems(v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			items += 1 + countItems(v.Index(i))
		}
	}
	return items
}
