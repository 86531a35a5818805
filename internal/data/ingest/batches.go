package ingest

import (
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// batches is the input for a file of Kafka batches.
type batches struct {
	append  func(raw []byte) (size, batches int, err error)
	maxSize func() int
}

func (b batches) whole(data []byte, _ int) int {
	size := 0
	for len(data)-size >= record.PrefixSize {
		n, err := record.Size(data[size:])
		if err != nil || n > b.maxSize() {
			return len(data) // This lets store refuse the bad batch now, without waiting for the rest of it.
		}
		if n > len(data)-size {
			break
		}
		size += n
	}
	return size
}

func (b batches) store(units []byte) (size, count int, err error) {
	size, count, err = b.append(units)
	if rest := units[size:]; err != nil && len(rest) >= record.PrefixSize {
		if n, sizeErr := record.Size(rest); sizeErr != nil {
			err = fault.New(syscall.EINVAL, "it is not a Kafka batch: %w", sizeErr)
		} else if n > b.maxSize() {
			err = record.TooLarge(n, b.maxSize())
		}
	}
	return size, count, err
}

func (b batches) limit() int { return b.maxSize() }
func (batches) unit() string { return "batch" }

func (batches) complete(rest []byte) ([]byte, error) {
	return nil, fault.New(syscall.EINVAL, "the file was closed %d bytes into it, so it was dropped", len(rest))
}

func (b batches) check(rest []byte) (bool, error) {
	_, err := b.complete(rest)
	return true, err
}
