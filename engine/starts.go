package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// startLine is one partition's line in Kafka's checkpoint file of start offsets. That file lists each partition
// whose start lies inside a segment. A broker reads it, and so does a partition that has lost its state file.
type startLine struct {
	topic  string
	number int
	text   string // empty if the partition needs no line
}

func compareStartLines(a, b startLine) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.number, b.number))
}

// startLineOf returns a partition's line in the checkpoint of start offsets. One that is not loaded keeps the
// start that the file had for it.
func (s *Store) startLineOf(t *Topic, p *partition.Partition) startLine {
	line := startLine{topic: t.name, number: p.Number()}
	start := s.shared.CheckpointedStarts()[filepath.Base(p.Dir().Path)]
	if p.IsLoaded() {
		start = p.Start()
		if start == p.Set().All()[0].Base || p.Dir().Readable() != nil {
			return line
		}
	}
	line.text = fmt.Sprintf("%s %d %d\n", line.topic, line.number, start)
	return line
}

// SaveStarts writes Kafka's checkpoint file of start offsets anew, unless it is right already.
func (s *Store) SaveStarts() error { return s.change(s.saveStarts) }

func (s *Store) saveStarts() error {
	lines := []startLine{}
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			if line := s.startLineOf(t, t.find(number)); line.text != "" {
				lines = append(lines, line)
			}
		}
	}
	old, err := vfs.ReadFile(s.disk, s.path(datadir.StartCheckpoint))
	if bytes.Equal(old, formatStarts(lines)) || datadir.IsLost(err) && len(lines) == 0 {
		s.savedStarts = lines
		return nil
	}
	return s.writeStarts(lines)
}

// saveStartOf updates the checkpoint file of start offsets after one partition's start has moved, or it has
// been removed. If it can, it does so without looking at the others. The caller holds changing.
func (s *Store) saveStartOf(t *Topic, p *partition.Partition) error {
	if current := t.find(p.Number()); s.savedStarts == nil || current != nil && current != p {
		return s.saveStarts()
	}
	line := s.startLineOf(t, p)
	i, isListed := slices.BinarySearchFunc(s.savedStarts, line, compareStartLines)
	isRemoved := t.find(p.Number()) == nil // A new partition of that name must never find its line on the disk.
	switch {
	case isRemoved && isListed:
		return s.writeStarts(slices.Delete(s.savedStarts, i, i+1))
	case isRemoved:
		return s.saveDelayedStarts()
	case isListed && line.text == "":
		return s.writeStartsSoon(slices.Delete(s.savedStarts, i, i+1))
	case isListed && s.savedStarts[i] != line:
		return s.writeStartsSoon(slices.Replace(s.savedStarts, i, i+1, line))
	case !isListed && line.text != "":
		return s.writeStartsSoon(slices.Insert(s.savedStarts, i, line))
	}
	return nil
}

const (
	// Up to fewStarts lines, writing the file costs no more than writing one line would.
	fewStarts   = 256
	startsDelay = time.Second
)

// writeStartsSoon lets many changes share one write of a large file. Each start is durable in its
// partition's state already, and the next Open mends a file that is behind.
func (s *Store) writeStartsSoon(lines []startLine) error {
	if len(lines) <= fewStarts {
		return s.writeStarts(lines)
	}
	s.savedStarts = lines
	if s.startsTimer == nil {
		s.startsTimer = s.clock.AfterFunc(startsDelay, func() { s.reportStarts(s.change(s.saveDelayedStarts)) })
	}
	return nil
}

// saveDelayedStarts is called with changing held.
func (s *Store) saveDelayedStarts() error {
	if s.startsTimer == nil {
		return nil
	}
	return s.writeStarts(s.savedStarts)
}

// saveStartsIfBehind makes up for a delayed write that the last process did not live to make.
func (s *Store) saveStartsIfBehind() {
	if !s.readOnly && len(s.shared.CheckpointedStarts()) >= fewStarts {
		s.reportStarts(s.SaveStarts())
	}
}

func (s *Store) reportStarts(err error) {
	if err != nil && !errors.Is(err, partition.ErrClosed) {
		s.shared.ReportAt("", fmt.Errorf("cannot save %s; no record is at risk: %w", datadir.StartCheckpoint, err))
	}
}

func (s *Store) writeStarts(lines []startLine) error {
	if s.startsTimer != nil {
		s.startsTimer.Stop()
		s.startsTimer = nil
	}
	s.savedStarts = nil // If the write fails, the file may have either content.
	if err := s.replaceFile(datadir.StartCheckpoint, formatStarts(lines)); err != nil {
		return err
	}
	s.savedStarts = lines
	return nil
}

func formatStarts(lines []startLine) []byte {
	content := fmt.Appendf(nil, "0\n%d\n", len(lines))
	for _, line := range lines {
		content = append(content, line.text...)
	}
	return content
}
