package fs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/fault"
	"topicfs/internal/format"
	"topicfs/internal/ingest"
)

// routeFile is a topic's log.kv or log.jsonl, which spreads records over the partitions.
type routeFile struct {
	s      *Server
	topic  backend.Topic
	format *format.Format
}

var _ interface {
	file
	syncer
	governed
} = (*routeFile)(nil)

func (*routeFile) mode() uint32 { return modeWriteOnly }

func (f *routeFile) stat(context.Context) (int64, time.Time, error) {
	return 0, f.topic.Modified(), nil
}

// rights lets only those write who may write to every partition's log.
func (f *routeFile) rights(s *Server, _ *inode) rights {
	var common rights
	numbers := f.topic.Partitions()
	if len(numbers) == 0 {
		return s.stored(f.topic.Name()+"/log", modeWriteOnly)
	}
	for i, number := range numbers {
		r := s.stored(fmt.Sprintf("%s/%d/log", f.topic.Name(), number), modeReadWrite)
		if i == 0 {
			common = r
		} else if r.Owner != common.Owner && r.bits&0o222 != 0o222 {
			r.bits = 0
		}
		common.bits &= r.bits & 0o222
	}
	return common
}

func (f *routeFile) partitions() ([]backend.Partition, error) {
	numbers := f.topic.Partitions()
	if len(numbers) == 0 || numbers[len(numbers)-1] != len(numbers)-1 {
		return nil, fault.New(syscall.EINVAL, "routing needs the partitions 0 to N-1, and the topic has %v; mkdir the missing ones", numbers[:min(len(numbers), 20)])
	}
	partitions := make([]backend.Partition, len(numbers))
	for i := range partitions {
		var err error
		if partitions[i], err = f.topic.Partition(context.Background(), i); err != nil {
			return nil, err
		}
	}
	return partitions, nil
}

func (f *routeFile) sync() error {
	partitions, err := f.partitions()
	for _, p := range partitions {
		err = errors.Join(err, p.Sync())
	}
	return err
}

func (f *routeFile) open(flags openFlags) (handle, error) {
	if err := checkWriteOnly(flags); err != nil {
		return nil, err
	}
	keyless, _ := f.s.keyless.LoadOrStore(f.topic.Name(), new(atomic.Uint32))
	var sinks []ingest.Sink
	granted := f.rights(f.s, nil)
	routes := ingest.Routes{Keyless: keyless.(*atomic.Uint32), Partitions: func() ([]ingest.Sink, error) {
		partitions, err := f.partitions()
		if err != nil {
			return nil, err
		}
		if len(partitions) != len(sinks) && f.rights(f.s, nil) != granted {
			return nil, fault.New(syscall.EACCES, "the topic has a new partition with another owner or mode; open the file again")
		}
		sinks = sinks[:0]
		for _, p := range partitions {
			sinks = append(sinks, p)
		}
		return sinks, nil
	}}
	if _, err := routes.Partitions(); err != nil {
		return nil, err
	}
	return &appendHandle{ingest.NewRouter(routes, f.format), f}, nil
}
