package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/sys/vfs"
)

// What a broker keeps beside its logs.
const (
	StartCheckpoint    = "log-start-offset-checkpoint"
	RecoveryCheckpoint = "recovery-point-offset-checkpoint"
	cleanerCheckpoint  = "cleaner-offset-checkpoint"
	CleanShutdownFile  = ".kafka_cleanshutdown"
	BrokerIdentityFile = "meta.properties"
	// These two are in a partition's directory. They hold its topic's id, and its leader epochs.
	MetadataFile    = "partition.metadata"
	EpochCheckpoint = "leader-epoch-checkpoint"
	// ProducerStateSuffix is that of the file in which a broker saves what it knows
	// of its producers at an offset.
	ProducerStateSuffix = ".snapshot"
	TxnIndexSuffix      = ".txnindex"
)

// Checkpoints is the names of Kafka's files that give an offset for each partition.
var Checkpoints = []string{StartCheckpoint, RecoveryCheckpoint, cleanerCheckpoint}

// OpenTransaction is a producer's transaction that has no marker yet.
type OpenTransaction struct {
	First int64 `json:"first"` // the offset of its first record
	Epoch int16 `json:"epoch"`
}

// ReadCheckpoint returns a checkpoint's offsets, by the name of the partition's
// directory. As in Kafka, a missing or empty file has none.
func ReadCheckpoint(fsys vfs.FS, path string) (map[string]int64, error) {
	data, err := vfs.ReadFile(fsys, path)
	if IsLost(err) {
		return nil, nil
	}
	if err != nil || len(data) == 0 {
		return nil, err
	}
	offsets := map[string]int64{}
	words := strings.Fields(string(data))
	sound := len(words)%3 == 2 && words[0] == "0" && words[1] == strconv.Itoa(len(words)/3)
	for i := 2; sound && i < len(words); i += 3 {
		offset, parseErr := strconv.ParseInt(words[i+2], 10, 64)
		offsets[words[i]+"-"+words[i+1]], sound = offset, parseErr == nil
	}
	if !sound {
		return nil, fmt.Errorf("%s is garbled", path)
	}
	return offsets, nil
}

// ReadProducerState returns the open transactions in a producer state file, by
// producer id, and whether the file is sound.
//
//	version i16 = 1, CRC-32C of the rest, count i32, then for each producer:
//	0 id i64   8 epoch i16   …   38 first offset of its open transaction i64, or -1
func ReadProducerState(fsys vfs.FS, path string) (map[int64]OpenTransaction, bool) {
	const headerSize, entrySize = 10, 46
	be := binary.BigEndian
	data, err := vfs.ReadFile(fsys, path)
	if err != nil || len(data) < headerSize || be.Uint16(data) != 1 ||
		be.Uint32(data[2:]) != crc32.Checksum(data[6:], castagnoli) ||
		int64(len(data)) != headerSize+entrySize*int64(be.Uint32(data[6:])) {
		return nil, false
	}
	open := map[int64]OpenTransaction{}
	for entry := range slices.Chunk(data[headerSize:], entrySize) {
		if first := int64(be.Uint64(entry[38:])); first >= 0 {
			open[int64(be.Uint64(entry))] = OpenTransaction{first, int16(be.Uint16(entry[8:]))}
		}
	}
	return open, true
}

// RemoveProducerStatesAfter removes those of a partition's producer state files that
// lie past its end. Otherwise a later segment with that base would inherit their open transactions.
func RemoveProducerStatesAfter(fsys vfs.FS, dir string, end int64) error {
	entries, err := fsys.ReadDir(dir)
	for _, e := range entries {
		if offset, suffix, ok := ParseSegmentName(e.Name()); ok && suffix == ProducerStateSuffix && offset > end {
			err = errors.Join(err, fsys.Remove(filepath.Join(dir, e.Name())))
		}
	}
	return err
}
