package device

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// Path is the device's file.
	Path = "/dev/fuse"
	// FilesystemType is what the mount table shows.
	FilesystemType = "fuse.topicfs"
	// ContainerAdvice goes at the end of each error that a container's default settings can cause.
	ContainerAdvice = "a container needs --device /dev/fuse --cap-add SYS_ADMIN"
)

// MountOptions says how the kernel treats a mount.
type MountOptions struct {
	Source     string // is what df shows as the device
	AllowOther bool
	NoExec     bool
}

// Mount makes a mount, and returns the descriptor on which its requests come. That descriptor
// must never become an os.File, or Go's runtime would add it to its own epoll set.
func Mount(mountpoint string, opts MountOptions) (fd int, err error) {
	fd, err = mountDirectly(mountpoint, opts)
	if err != nil {
		if fusermount, missing := FindFusermount(); missing == nil {
			fd, err = mountAsUser(fusermount, mountpoint, opts)
		}
	}
	if err != nil {
		return -1, err
	}
	return fd, unix.SetNonblock(fd, true)
}

// forFuse returns the options that the FUSE driver reads itself.
func (opts MountOptions) forFuse() string {
	options := fmt.Sprint("max_read=", maxRequest)
	if opts.AllowOther {
		// Without default_permissions, the kernel would check no file's mode.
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
func mountAsUser(fusermount, mountpoint string, opts MountOptions) (int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(ends[0])
	theirs := os.NewFile(uintptr(ends[1]), "socket")
	defer theirs.Close()
	options := opts.forFuse() + ",subtype=topicfs,fsname=" + strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(opts.Source)
	if opts.NoExec {
		options += ",noexec"
	}
	command := exec.Command(fusermount, "-o", options, "--", mountpoint)
	command.Env = []string{"_FUSE_COMMFD=3"}
	command.ExtraFiles = []*os.File{theirs}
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
	size, controlSize, _, _, err := unix.Recvmsg(socket, buffer, control, flags|unix.MSG_CMSG_CLOEXEC)
	if errors.Is(err, unix.EINTR) {
		return Receive(socket, buffer, flags)
	}
	if err != nil || controlSize == 0 {
		return size, nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil {
		return size, nil, err
	}
	fds, err = unix.ParseUnixRights(&messages[0])
	return size, fds, err
}

// HasEnded reports whether the kernel has ended the connection, as it does at the last unmount.
func HasEnded(fd int) bool {
	events := []unix.PollFd{{Fd: int32(fd)}}
	ready, _ := unix.Poll(events, 0)
	return ready > 0
}
