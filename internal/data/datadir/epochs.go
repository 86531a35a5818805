package datadir

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"topicfs/internal/sys/vfs"
)

// ErrGarbledEpochs means that an EpochCheckpoint could be read, but not understood.
var ErrGarbledEpochs = errors.New("it is garbled")

// EpochStart is the offset at which a leader epoch began.
type EpochStart struct {
	Epoch  int32
	Offset int64
}

// ReadEpochs returns what a partition's EpochCheckpoint lists, from the oldest epoch on. That file has a version,
// a count, and then a line for each epoch. As in Kafka, a missing or empty file lists none.
func ReadEpochs(fsys vfs.FS, path string) ([]EpochStart, error) {
	data, err := vfs.ReadFile(fsys, path)
	if IsLost(err) || err == nil && len(data) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	garbled := fmt.Errorf("%s: %w", path, ErrGarbledEpochs)
	words := strings.Fields(string(data))
	if len(words) < 2 || len(words)%2 != 0 || words[0] != "0" || words[1] != strconv.Itoa(len(words)/2-1) {
		return nil, garbled
	}
	var starts []EpochStart
	last := EpochStart{Epoch: -1}
	for i := 2; i < len(words); i += 2 {
		epoch, badEpoch := strconv.ParseUint(words[i], 10, 31)
		offset, badOffset := strconv.ParseUint(words[i+1], 10, 63)
		next := EpochStart{int32(epoch), int64(offset)}
		if badEpoch != nil || badOffset != nil || next.Epoch <= last.Epoch || next.Offset < last.Offset {
			return nil, garbled
		}
		starts = append(starts, next)
		last = next
	}
	return starts, nil
}

// FormatEpochs returns the content of an EpochCheckpoint.
func FormatEpochs(starts []EpochStart) []byte {
	content := fmt.Appendf(nil, "0\n%d\n", len(starts))
	for _, start := range starts {
		content = fmt.Appendf(content, "%d %d\n", start.Epoch, start.Offset)
	}
	return content
}
