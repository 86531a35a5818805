package remove

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon"
	"topicfs/internal/monitor"
)

// target is a topic or a partition that is to be removed.
type target struct {
	daemon.Location
	// partitions is what was counted, in the order of the directory.
	partitions []partition
	// ctl is nil unless records may be deleted. It is opened before the question, so that a yes
	// cannot reach another topic or partition that has taken the name since.
	ctl *os.File
}

// partition has the offsets of all that would be deleted with a partition.
type partition struct {
	dir string
	monitor.Stats
}

// findTarget refuses the paths that rm(1) would refuse, or would take for something other than the directory they lead to.
func findTarget(path string) (*target, error) {
	trimmed := strings.TrimRight(path, "/")
	if last := filepath.Base(trimmed); trimmed == "" || last == "." || last == ".." {
		return nil, fmt.Errorf("%q does not end in the name of a topic or a partition", path)
	}
	at, err := daemon.Locate(path)
	if err != nil {
		return nil, err
	}
	if _, err := os.Readlink(trimmed); err == nil {
		return nil, fmt.Errorf("%q is a symbolic link; to remove what it leads to, name %s", path, at.Dir)
	}
	if at.Dir == at.Mountpoint {
		return nil, fmt.Errorf("%s is a mount point; name a topic or a partition in it", at.Dir)
	}
	return &target{Location: at}, nil
}

func (t *target) isTopic() bool   { return t.Partition == "" }
func (t *target) onCluster() bool { return len(t.partitions) > 0 && t.partitions[0].Cluster }

func (t *target) includes(other *target) bool {
	return t.Device == other.Device && t.Topic == other.Topic && (t.isTopic() || t.Partition == other.Partition)
}

func (t *target) close() {
	if t.ctl != nil {
		_ = t.ctl.Close()
	}
}

// records counts offsets, so it is too high where compaction or transactions have left some unused.
func (t *target) records() (count int64) {
	for _, p := range t.partitions {
		count += p.End - p.Start
	}
	return count
}

func (t *target) describeRecords() string {
	count := fmt.Sprintf("%d records", t.records())
	if t.records() == 1 {
		count = "1 record"
	}
	for _, p := range t.partitions {
		if p.Cleaner.CompactedTo > p.Start {
			return "up to " + count
		}
	}
	return count
}

func (t *target) readPartitions() ([]partition, error) {
	dirs := []string{t.Dir}
	if t.isTopic() {
		entries, err := os.ReadDir(t.Dir)
		if err != nil {
			return nil, err
		}
		dirs = nil
		for _, entry := range entries {
			if entry.IsDir() {
				dirs = append(dirs, filepath.Join(t.Dir, entry.Name()))
			}
		}
	}
	partitions := make([]partition, len(dirs))
	for i, dir := range dirs {
		partitions[i].dir = dir
		if err := partitions[i].read(t.Device); err != nil {
			return nil, fmt.Errorf("cannot count the records of %s: %w", dir, err)
		}
	}
	return partitions, nil
}

func (p *partition) read(device uint64) error {
	var stat unix.Stat_t
	if err := unix.Stat(p.dir, &stat); err != nil {
		return err
	}
	if stat.Dev != device {
		return errors.New("something else is mounted there")
	}
	stats, err := os.ReadFile(filepath.Join(p.dir, "stats"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(stats, &p.Stats); err != nil {
		return err
	}
	if !p.Cluster {
		return nil
	}
	if p.InCluster == nil {
		return errors.New("the cluster does not answer")
	}
	p.Start, p.End = p.InCluster.Start, p.InCluster.End // The replica may have only some of the records.
	return nil
}

// prepare counts the records, and fails if the removal would be refused half way.
func (t *target) prepare(force bool) (err error) {
	t.partitions, err = t.readPartitions()
	if err != nil {
		return err
	}
	if t.onCluster() && !t.isTopic() {
		return fmt.Errorf("%s is a partition of a Kafka cluster, which can only remove whole topics", t.Dir)
	}
	for _, dir := range t.dirsToRemove() {
		if err := checkMayRemove(dir); err != nil {
			return fmt.Errorf("cannot remove %s: %w", dir, err)
		}
	}
	if t.records() == 0 && !force {
		return nil
	}
	t.ctl, err = os.OpenFile(filepath.Join(t.Dir, "ctl"), os.O_WRONLY, 0)
	if err != nil && t.records() > 0 {
		return fmt.Errorf("cannot delete the records of %s: %w", t.Dir, err)
	}
	return nil
}

// dirsToRemove returns the directories in the order of their removal. A cluster's topic goes in one step.
func (t *target) dirsToRemove() (dirs []string) {
	if t.isTopic() && !t.onCluster() {
		for _, p := range t.partitions {
			dirs = append(dirs, p.dir)
		}
	}
	return append(dirs, t.Dir)
}

// checkMayRemove makes the checks of rmdir(2).
func checkMayRemove(dir string) error {
	if err := unix.Access(filepath.Dir(dir), unix.W_OK|unix.X_OK); err != nil {
		return err
	}
	var own, parent unix.Stat_t
	if err := errors.Join(unix.Stat(dir, &own), unix.Stat(filepath.Dir(dir), &parent)); err != nil {
		return err
	}
	user := uint32(os.Geteuid())
	if parent.Mode&unix.S_ISVTX != 0 && user != 0 && user != own.Uid && user != parent.Uid {
		return fmt.Errorf("%w, since it is another user's, in a sticky directory", syscall.EPERM)
	}
	return nil
}

// checkUnchanged fails if the target has records that were not counted.
func (t *target) checkUnchanged() error {
	now, err := t.readPartitions()
	if err != nil {
		return err
	}
	countedTo := map[string]int64{}
	for _, p := range t.partitions {
		countedTo[p.dir] = p.End
	}
	for _, p := range now {
		if end, found := countedTo[p.dir]; !found || p.End != end {
			return fmt.Errorf("%s has changed since the records were counted; stop its writers, or give --force", p.dir)
		}
	}
	return nil
}

func (t *target) remove(force bool) error {
	if t.ctl != nil {
		if !force { // Removing the earlier targets may have taken a while.
			if err := t.checkUnchanged(); err != nil {
				return err
			}
		}
		if _, err := t.ctl.WriteString("allow-rmdir\n"); err != nil {
			return t.explain(t.Dir, err, 0)
		}
	}
	for done, dir := range t.dirsToRemove() {
		if err := rmdir(dir); err != nil {
			return t.explain(dir, err, done)
		}
	}
	return nil
}

func rmdir(dir string) error {
	for {
		if err := unix.Rmdir(dir); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// explain describes the failure to remove dir, after some of the topic's partitions have gone.
func (t *target) explain(dir string, err error, partitionsRemoved int) error {
	switch {
	case errors.Is(err, syscall.ESTALE):
		err = errors.New("it is no longer the one whose records were counted")
	case errors.Is(err, syscall.ENOTEMPTY):
		err = errors.New("it has partitions or records that were not counted, which are new or in an open transaction; stop its writers, or give --force")
	case !errors.Is(err, syscall.EBUSY):
		err = fmt.Errorf("%w; the mount's .errors has the cause", err)
	}
	if partitionsRemoved > 0 {
		return fmt.Errorf("removed %d of the %d partitions of %s, but cannot remove %s: %w", partitionsRemoved, len(t.partitions), t.Dir, dir, err)
	}
	return fmt.Errorf("cannot remove %s: %w", dir, err)
}
