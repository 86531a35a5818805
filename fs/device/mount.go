package device

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"topicfs/fs/detach"
)

const (
	// Path is the device's file.
	Path = "/dev/fuse"
	// FilesystemType is what the mount table shows.
	FilesystemType = "fuse.topicfs"
	// MaxRequest is the largest read or write that the kernel is asked to send.
	MaxRequest = 1 << 20
)

// MountOptions says how the kernel treats a mount.
type MountOptions struct {
	Source     string // what df shows as the device
	AllowOther bool
	NoExec     bool
}

// Mount makes a mount, and returns the descriptor on which its requests come. That descriptor
// must never become an os.File, or Go would poll it.
func Mount(mountpoint string, opts MountOptions) (fd int, err error) {
	if opts.Source == "" {
		opts.Source = "topicfs"
	}
	if fd, err = mountDirectly(mountpoint, opts); err != nil {
		if _, missing := detach.FindFusermount(); missing == nil {
			fd, err = mountAsUser(mountpoint, opts)
		}
	}
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	return fd, err
}

// forFuse returns the options that the FUSE driver reads itself.
func (opts MountOptions) forFuse() string {
	options := fmt.Sprint("max_read=", MaxRequest)
	if opts.AllowOther { // the kernel checks no modes unless it is told to
		options += ",allow_other,default_permissions"
	}
	return options
}

func mountDirectly(mountpoint string, opts MountOptions) (int, error) {
	fd, err := unix.Open(Path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if opts.NoExec {
		flags |= unix.MS_NOEXEC
	}
	options := opts.forFuse() + fmt.Sprintf(",fd=%d,rootmode=%o,user_id=%d,group_id=%d", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid())
	if err := unix.Mount(opts.Source, mountpoint, FilesystemType, flags, options); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// mountAsUser has fusermount3 mount, which sends the descriptor back over a socket.
func mountAsUser(mountpoint string, opts MountOptions) (int, error) {
	fusermount, err := detach.FindFusermount()
	if err != nil {
		return -1, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "socket"), os.NewFile(uintptr(ends[1]), "socket")
	defer ours.Close()
	defer theirs.Close()
	options := opts.forFuse() + ",subtype=topicfs,fsname=" + strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(opts.Source)
	if opts.NoExec {
		options += ",noexec"
	}
	command := exec.Command(fusermount, "-o", options, "--", mountpoint)
	command.Env, command.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}
	if output, err := command.CombinedOutput(); err != nil {
		return -1, fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	_, fds, err := Receive(ends[0], make([]byte, 1), unix.MSG_DONTWAIT)
	if len(fds) != 1 {
		return -1, errors.Join(errors.New("fusermount3 sent no descriptor"), err)
	}
	return fds[0], nil
}

// Receive reads one message from a Unix socket, with the descriptors that came with it.
func Receive(socket int, buffer []byte, flags int) (size int, fds []int, err error) {
	const mostDescriptors = 8
	control := make([]byte, unix.CmsgSpace(4*mostDescriptors))
	controlSize := 0
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		size, controlSize, _, _, err = unix.Recvmsg(socket, buffer, control, flags|unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil || controlSize == 0 {
		return size, nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err == nil {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	return size, fds, err
}

// HasEnded reports whether the kernel has ended the connection, as it does at the last unmount.
func HasEnded(fd int) bool {
	events := []unix.PollFd{{Fd: int32(fd)}}
	ready, _ := unix.Poll(events, 0)
	return ready > 0
}
