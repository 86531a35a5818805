package engine

import "topicfs/internal/sys/handover"

// A partition that is removed and made again has the same name, but may be another user's. Serial
// numbers tell the two apart. They are kept in the stash, so they last exactly as long as open files do.

// NoSerial is the serial number of a partition that does not exist.
const NoSerial = -1

// Serial returns a number that is higher for each partition that is made. It is 0 for a partition
// that the store had when it was mounted.
func (t *Topic) Serial(number int) int64 {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	if t.partitions[number] == nil {
		return NoSerial
	}
	return t.serials[number]
}

func serialKey(partition string) handover.Key {
	return handover.Key{Kind: handover.Serial, Name: partition}
}

// savedSerial returns the serial number that an earlier process gave to a partition, or 0.
func (s *Store) savedSerial(partition string) int64 {
	serial, _ := handover.Load[int64](s.stash, serialKey(partition))
	return serial
}

// newSerial must come before the partition's directory is made. The caller holds changing.
func (s *Store) newSerial(name string) int64 {
	const latest = "" // No partition has this name.
	s.lastSerial = max(s.lastSerial, s.savedSerial(latest)) + 1
	s.stash.Apply(handover.Put(serialKey(latest), s.lastSerial), handover.Put(serialKey(name), s.lastSerial))
	return s.lastSerial
}
