package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"topicfs/index"
	"topicfs/internal/record"
	"topicfs/internal/vfs"
)

// What a broker keeps beside its logs.
const (
	startCheckpoint    = "log-start-offset-checkpoint"
	recoveryCheckpoint = "recovery-point-offset-checkpoint"
	cleanerCheckpoint  = "cleaner-offset-checkpoint"
	cleanShutdownFile  = ".kafka_cleanshutdown"
	brokerIdentityFile = "meta.properties"
	snapshotSuffix     = ".snapshot"
	txnIndexSuffix     = ".txnindex"
)

// readCheckpoint returns the offsets in one of Kafka's checkpoint files, by the
// name of the partition's directory.
func (s *Store) readCheckpoint(name string) map[string]int64 {
	offsets, err := parseCheckpoint(s.fs, s.path(name))
	if err != nil {
		s.report("", fmt.Errorf("ignoring a checkpoint: %w", err))
	}
	return offsets
}

// parseCheckpoint takes a missing or empty file for one with no entries, as Kafka does.
func parseCheckpoint(fsys vfs.FS, path string) (map[string]int64, error) {
	data, err := vfs.ReadFile(fsys, path)
	if isLost(err) {
		return nil, nil
	} else if err != nil || len(data) == 0 {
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

// removeSnapshotsAfter removes the snapshots of records that were lost. A later
// segment with the same base would else inherit their open transactions.
func (p *Partition) removeSnapshotsAfter(end int64) error {
	entries, err := p.fs.ReadDir(p.dir)
	for _, e := range entries {
		if offset, suffix, ok := parseSegmentName(e.Name()); ok && suffix == snapshotSuffix && offset > end {
			err = errors.Join(err, p.fs.Remove(p.path(e.Name())))
		}
	}
	return err
}

// readProducerSnapshot returns the transactions that were open at a snapshot.
//
//	version i16 = 1, CRC-32C of the rest, count i32, then for each producer:
//	0 id i64   8 epoch i16   …   38 first offset of its open transaction i64, or -1
func readProducerSnapshot(fsys vfs.FS, path string) (map[int64]openTransaction, bool) {
	const headerSize, entrySize = 10, 46
	be := binary.BigEndian
	data, err := vfs.ReadFile(fsys, path)
	if err != nil || len(data) < headerSize || be.Uint16(data) != 1 ||
		be.Uint32(data[2:]) != crc32.Checksum(data[6:], castagnoli) ||
		int64(len(data)) != headerSize+entrySize*int64(be.Uint32(data[6:])) {
		return nil, false
	}
	open := map[int64]openTransaction{}
	for entry := range slices.Chunk(data[headerSize:], entrySize) {
		if first := int64(be.Uint64(entry[38:])); first >= 0 {
			open[int64(be.Uint64(entry))] = openTransaction{first, int16(be.Uint16(entry[8:]))}
		}
	}
	return open, true
}

// peekMaxTimestamp spares a time look-up the survey of a broker's segment that
// it only passes over. It believes the last entry of Kafka's time index if the
// log, from the batch that the entry names to the end, bears it out.
func (s *segment) peekMaxTimestamp() (int64, bool) {
	fsys := s.p.fs
	times, err := index.ReadAll(fsys, s.path(timesSuffix), timeLayout)
	if err != nil || len(times) == 0 {
		return 0, false
	}
	claim := times[len(times)-1]
	offsets, _ := index.ReadAll(fsys, s.path(offsetsSuffix), offsetLayout)
	sc := scanner{seg: s, limit: s.limit()}
	defer sc.release()
	var position int64
	for _, e := range offsets {
		if e[0] <= claim[1] {
			position = e[1]
		}
	}
	latest := int64(record.NoTimestamp)
	for position < sc.limit.Position {
		b, flaw, err := sc.batchAt(position)
		if flaw != nil || err != nil {
			return 0, false
		}
		latest, position = max(latest, b.MaxTimestamp()), position+int64(len(b))
	}
	return latest, latest == claim[0]
}
