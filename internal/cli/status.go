package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/cli/consume"
	"topicfs/internal/daemon"
	"topicfs/internal/monitor"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "show the partitions, their cursors and their problems",
		ArgsUsage: "PATH",
		UsageText: "topicfs status [--json] PATH",
		Description: `PATH is a mount point, a topic or a partition.

Prints a line for each partition: its offsets, the age of its oldest and newest
record, its size on disk, and each cursor's lag in offsets. Problems follow, and
give exit status 1: damage that a read has met, failing writes, a cleaner error,
a stale replica, an overtaken cursor, or a partition that cannot be read.
Open transactions, which hold readers back, are listed too, but are no problem.

--json prints {"ok":true,"partitions":[...],"daemon":{...}}. A partition has
topic, partition, the keys of its stats file, cursors (each with name, offset,
lag and overtaken) and problems, a list of sentences. The daemon has pid,
worker_pid, version, restarts and, with --listen, listen; it is null for all but
the user who mounted.

topicfs status ~/topics
topicfs status --json ~/topics | jq '[.partitions[].cursors[].lag] | max'`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "json", Usage: "print one JSON object, for monitoring", DisableDefaultText: true},
		},
		Action: whileAnswering(status),
	}
}

// mountStatus is what status --json prints. Scripts rely on its keys.
type mountStatus struct {
	OK         bool               `json:"ok"`
	Partitions []*partitionStatus `json:"partitions"`
	Daemon     *daemon.Status     `json:"daemon"`
}

type partitionStatus struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	monitor.Stats
	Cursors  []cursorStatus `json:"cursors"`
	Problems []string       `json:"problems"`

	unreadable bool
}

type cursorStatus struct {
	Name      string `json:"name"`
	Offset    int64  `json:"offset"`
	Lag       int64  `json:"lag"`
	Overtaken bool   `json:"overtaken"`
}

func status(c *cli.Context) error {
	path, err := onlyArgument(c)
	if err != nil {
		return err
	}
	at, err := daemon.Locate(path)
	if err != nil {
		return err
	}
	partitions, err := readPartitions(at)
	if err != nil {
		return err
	}
	ok := !slices.ContainsFunc(partitions, func(p *partitionStatus) bool { return len(p.Problems) > 0 })
	if c.Bool("json") {
		err = json.NewEncoder(c.App.Writer).Encode(mountStatus{ok, partitions, daemon.StatusOf(at.Mountpoint)})
	} else {
		err = printStatus(c.App.Writer, partitions, time.Now())
	}
	if err == nil && !ok {
		return exitStatus(1)
	}
	return err
}

// partitionsIn returns the partitions at or below a location.
func partitionsIn(at daemon.Location) ([]daemon.Location, error) {
	if at.Partition != "" {
		return []daemon.Location{at}, nil
	}
	entries, err := os.ReadDir(at.Dir)
	if err != nil {
		return nil, err
	}
	var all []daemon.Location
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() }) {
		inner := at
		inner.Dir = filepath.Join(at.Dir, entry.Name())
		if at.Topic == "" {
			inner.Topic = entry.Name()
		} else {
			inner.Partition = entry.Name()
		}
		found, err := partitionsIn(inner)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// readPartitions reads the status of every partition at or below a location. It leaves out any that is removed meanwhile.
func readPartitions(at daemon.Location) ([]*partitionStatus, error) {
	locations, err := partitionsIn(at)
	if err != nil {
		return nil, err
	}
	partitions := []*partitionStatus{}
	for _, location := range locations {
		number, err := strconv.Atoi(location.Partition)
		if err != nil {
			return nil, err
		}
		p := &partitionStatus{Topic: location.Topic, Partition: number, Cursors: []cursorStatus{}, Problems: []string{}}
		err = p.read(location.Dir)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			p.unreadable = true
			p.Problems = []string{"unreadable: " + err.Error()}
		default:
			p.findProblems()
		}
		partitions = append(partitions, p)
	}
	slices.SortFunc(partitions, func(a, b *partitionStatus) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return partitions, nil
}

// read reads stats before the cursors. In the other order, retention could come between
// them and make a cursor that keeps up seem overtaken.
func (p *partitionStatus) read(dir string) error {
	stats, err := os.ReadFile(filepath.Join(dir, "stats"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(stats, p); err != nil {
		return err
	}
	cursors, err := os.ReadDir(filepath.Join(dir, "cursors"))
	for _, cursor := range cursors {
		offset, err := consume.ReadOffset(filepath.Join(dir, "cursors", cursor.Name()))
		if err == nil {
			p.Cursors = append(p.Cursors, cursorStatus{cursor.Name(), offset, max(p.End-offset, 0), offset < p.Start})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return err
}

func (p *partitionStatus) findProblems() {
	note := func(kind string, cause *string) {
		if cause != nil {
			p.Problems = append(p.Problems, kind+": "+*cause)
		}
	}
	note("damage", p.Damage)
	note("writes fail", p.Failure)
	note("cleaner error", p.Cleaner.Error)
	note("stale", p.Stale)
	for _, c := range p.Cursors {
		if c.Overtaken {
			note("overtaken", new(fmt.Sprintf("cursor %s is at %d, before the start at %d; consume with --on-gap start, or remove it", c.Name, c.Offset, p.Start)))
		}
	}
}
