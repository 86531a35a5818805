package broker

import (
	"errors"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/backend"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs/crashfs"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newServer has one record in t/0, on a disk in memory.
func newServer(t testing.TB) (*Server, *partition.Partition) {
	store, err := engine.Open("/data", engine.Options{FS: crashfs.New(time.Now)})
	check(t, err)
	s := New(backend.Local{Store: store, Shared: new(backend.Commons)}, Options{Report: func(string, error) {}})
	t.Cleanup(func() { s.Close(); check(t, store.Close()) })
	check(t, s.makeTopic("t", 1, nil))
	log, err := s.partition("t", 0)
	check(t, err)
	_, err = log.Append(record.Record{Value: []byte("first")})
	check(t, err)
	return s, log
}

// fill gives each list one item, and makes each text the topic's name.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("t")
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value)
			}
		}
	default:
	}
}

func frameOf(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 7)[4:]
}

func FuzzRequest(f *testing.F) {
	for key, api := range apis {
		for _, version := range []int16{api.least, api.most} {
			request := key.Request()
			fill(reflect.ValueOf(request).Elem())
			switch request := request.(type) {
			case *kmsg.ProduceRequest:
				request.Acks, request.Topics[0].Partitions[0].Records = 1, seedBatch(f)
			case *kmsg.JoinGroupRequest:
				request.MemberID, request.SessionTimeoutMillis = "", 10_000
			}
			request.SetVersion(version)
			f.Add(frameOf(request))
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) < 2 || frame[0] != 0 || apis[kmsg.Key(frame[1])].serve == nil {
			return
		}
		s, log := newServer(t)
		defer time.AfterFunc(100*time.Millisecond, s.stop).Stop() // a request may ask to wait
		key := kmsg.Key(frame[1])
		for range 2 { // the second meets what the first has done
			c := &connection{Server: s}
			_, response, err := c.answer(append([]byte(nil), frame...))
			c.freeAnswer()
			if err != nil && !errors.Is(err, errBadRequest) && s.ctx.Err() == nil {
				t.Fatal(err)
			} else if fetched, ok := response.(*fetchResponse); ok {
				fetched.release()
			} else if response != nil {
				again := key.Response()
				again.SetVersion(response.GetVersion())
				check(t, again.ReadFrom(response.AppendTo(nil)))
			}
		}
		if key == kmsg.DeleteTopics || key == kmsg.DeleteRecords {
			return
		}
		reader, err := view.NewRecordReader(log, record.Offsets(0, record.NoEnd))
		check(t, err)
		defer reader.Close()
		for offset := range log.End() {
			if r, err := reader.Next(t.Context()); err != nil || r.Offset != offset || offset == 0 && string(r.Value) != "first" {
				t.Fatalf("record %d is %+v, %v", offset, r, err)
			}
		}
	})
}

// expansionOf is the memory that a list's claimed length can take for each byte that follows it. One
// list at each depth can make that claim.
func expansionOf(kind reflect.Type) (most int) {
	switch kind.Kind() {
	case reflect.Slice:
		return int(kind.Elem().Size()) + expansionOf(kind.Elem())
	case reflect.Struct:
		for field := range kind.Fields() {
			most = max(most, expansionOf(field.Type))
		}
	default:
	}
	return most
}

func TestRequestsAreChargedForTheMemoryThatTheyCanTake(t *testing.T) {
	for key := range apis {
		if got := expansionOf(reflect.TypeOf(key.Request()).Elem()); got > decodedExpansion {
			t.Errorf("a byte of %s can take %d", key.Name(), got)
		}
	}
	if most := max(maxProduce, maxRequest*decodedExpansion, maxItems*itemMemory); most > classMemory {
		t.Errorf("a request that takes %d would wait for ever", most)
	}
}

func TestRequestsNameALimitedNumberOfThings(t *testing.T) {
	s, _ := newServer(t)
	for count, want := range map[int]error{maxItems - 1: nil, maxItems: errBadRequest} {
		for _, request := range []kmsg.Request{
			&kmsg.ProduceRequest{Version: 3, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Partitions: make([]kmsg.ProduceRequestTopicPartition, count)}}},
			&kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Partitions: make([]kmsg.ProduceRequestTopicPartition, count)}}},
			&kmsg.OffsetFetchRequest{Version: 1, Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: make([]int32, count)}}},
		} {
			c := &connection{Server: s}
			_, _, err := c.answer(frameOf(request))
			c.freeAnswer()
			if !errors.Is(err, want) {
				t.Errorf("%T with %d partitions gave %v", request, count, err)
			}
		}
	}
}

func TestConnectionsAreLimited(t *testing.T) {
	s, _ := newServer(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	s.Serve(listener)
	for i := range s.mostConnections + 1 {
		conn, err := net.Dial("tcp", listener.Addr().String())
		check(t, err)
		defer conn.Close()
		_, _ = conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, new(kmsg.ApiVersionsRequest), 7))
		if _, err := conn.Read(make([]byte, 1)); (err == nil) != (i < s.mostConnections) {
			t.Fatalf("connection %d gave %v", i, err)
		}
	}
}

func TestLoopbackConnectionsBeginWithoutPacing(t *testing.T) {
	s, _ := newServer(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	s.Serve(listener)
	socket, err := listener.SyscallConn()
	check(t, err)
	check(t, socket.Control(func(fd uintptr) {
		if got, err := unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION); got != "reno" {
			t.Errorf("connections inherit the congestion control %q: %v", got, err)
		}
	}))
}

func seedBatch(t testing.TB) []byte {
	var b record.Builder
	b.Reset(record.Limits{Target: 1000, Max: 1000})
	check(t, b.AddLines([]byte("one\ntwo\n"), 1))
	batch, _ := b.Finish()
	record.Batch(batch).SetProducer(record.Producer{ID: 1 << 62}, 0)
	return batch
}
