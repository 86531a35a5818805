package daemon

import (
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// Location is a directory of a live mount: its root, a topic or a partition.
type Location struct {
	// Dir is the directory's path, with no symbolic links.
	Dir string
	// Mountpoint is where the mount is. A bind mount may show only one topic or partition there.
	Mountpoint string
	// Device is the same for all paths of one filesystem, through whichever of its mounts.
	Device uint64
	// Topic is "" for the root. Partition is "" for the root and for a topic.
	Topic, Partition string
}

// Locate finds out what a path is, by the mount table. So it is not misled by a copy of a topic's files.
func Locate(path string) (Location, error) {
	dir, err := Resolve(path)
	if err != nil {
		return Location{}, err
	}
	// This takes the path as it was given, since Resolve would let a missing name and a .. cancel out.
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); isDisconnected(err) {
		return Location{}, fault.New(syscall.ENOTCONN, "the daemon of %s has died; mount it again", fault.Printable(dir))
	} else if err != nil {
		return Location{}, fault.New(syscall.ENOENT, "cannot find %q: %w", path, err)
	}
	mounted, err := lastMount(func(m *mountinfo.Info) bool {
		return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) == stat.Dev && within(m.Mountpoint, dir)
	})
	if err != nil {
		return Location{}, err
	}
	if mounted == nil || mounted.FSType != device.FilesystemType {
		return Location{}, fault.New(syscall.EINVAL, "%s is no topicfs mount point, and is in none; `findmnt -t %s` lists them", fault.Printable(dir), device.FilesystemType)
	}
	if err := CheckMounted(mounted.Mountpoint); err != nil {
		return Location{}, err
	}
	inside := filepath.Join(mounted.Root, strings.TrimPrefix(dir, mounted.Mountpoint))
	topic, partition, _ := strings.Cut(strings.TrimPrefix(inside, "/"), "/")
	isNumber := strings.Trim(partition, "0123456789") == ""
	isTopicName := topic == "" || datadir.IsTopicName(topic) // A,B is a directory too.
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || !isNumber || !isTopicName {
		return Location{}, fault.New(syscall.EINVAL, "%s is neither a topic nor a partition", fault.Printable(dir))
	}
	return Location{dir, mounted.Mountpoint, stat.Dev, topic, partition}, nil
}
