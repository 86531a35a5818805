package engine

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// Kafka's checkpoint of start offsets lists each partition whose start lies inside a
// segment. A broker reads it, and so does a partition that has lost its state file.
// Everything in this file runs under Store.changing.

// startLine is one partition's line in the checkpoint.
type startLine struct {
	topic  string
	number int
	text   string // empty if the partition needs none
}

func compareStartLines(a, b startLine) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.number, b.number))
}

func (s *Store) startLineOf(t *Topic, number int, p *partition.Partition) startLine {
	line := startLine{topic: t.name, number: number}
	start := s.shared.CheckpointedStarts()[filepath.Base(p.Dir().Path)]
	if p.IsLoaded() {
		if start = p.Start(); start == p.Set().All()[0].Base || p.Dir().Readable() != nil {
			return line
		}
	}
	line.text = fmt.Sprintf("%s %d %d\n", line.topic, line.number, start)
	return line
}

// SaveStarts writes the checkpoint anew, unless it is right.
func (s *Store) SaveStarts() error { return s.change(s.saveStarts) }

// saveStarts looks at every partition, and writes the checkpoint if it differs.
func (s *Store) saveStarts() error {
	lines := []startLine{}
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			if line := s.startLineOf(t, number, t.find(number)); line.text != "" {
				lines = append(lines, line)
			}
		}
	}
	if old, err := vfs.ReadFile(s.disk, s.path(datadir.StartCheckpoint)); bytes.Equal(old, formatStarts(lines)) || datadir.IsLost(err) && len(lines) == 0 {
		s.savedStarts = lines
		return nil
	}
	return s.writeStarts(lines)
}

// saveStartOf is saveStarts when only one partition has changed.
func (s *Store) saveStartOf(t *Topic, number int, p *partition.Partition) error {
	if current := t.find(number); s.savedStarts == nil || current != nil && current != p {
		return s.saveStarts()
	}
	line := s.startLineOf(t, number, p)
	switch i, listed := slices.BinarySearchFunc(s.savedStarts, line, compareStartLines); {
	case listed && line.text == "":
		return s.writeStarts(slices.Delete(s.savedStarts, i, i+1))
	case listed && s.savedStarts[i] != line:
		return s.writeStarts(slices.Replace(s.savedStarts, i, i+1, line))
	case !listed && line.text != "":
		return s.writeStarts(slices.Insert(s.savedStarts, i, line))
	}
	return nil
}

func (s *Store) writeStarts(lines []startLine) error {
	s.savedStarts = nil
	err := s.replace(datadir.StartCheckpoint, formatStarts(lines))
	if err == nil {
		s.savedStarts = lines
	}
	return err
}

func formatStarts(lines []startLine) []byte {
	content := fmt.Appendf(nil, "0\n%d\n", len(lines))
	for _, line := range lines {
		content = append(content, line.text...)
	}
	return content
}
