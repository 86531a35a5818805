package fs

import (
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/fs/access"
	"topicfs/fs/detach"
	"topicfs/fs/device"
	"topicfs/fs/node"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/keeper"
	"topicfs/internal/monitor"
)

// Options says how to mount.
type Options struct {
	// Journal backs the .errors file.
	Journal *monitor.Journal
	// Metrics backs the .metrics file.
	Metrics *monitor.Metrics
	Logger  *slog.Logger
	// Backend owns the records, and takes every change.
	Backend backend.Backend
	// AllowOther lets other users in, under the files' modes.
	AllowOther bool
	// Source is what df and mount show as the device.
	Source string
	// Keeper is for this module's daemon. If it is set, the mount is another process's, and
	// this one takes over the files that are open on it.
	Keeper keeper.Linked
}

// Server is a live mount. Its fields do not change once Mount has returned.
type Server struct {
	tree   *tree.Tree
	conn   *device.Conn
	detach func() error
}

// Mount serves store at mountpoint, in this process, and returns once the mount works. The
// process may open files on the mount. So that it can, .follow files there ignore poll and O_NONBLOCK.
// inotify watchers hear only of the writes to the very file that they watch.
func Mount(mountpoint string, store *engine.Store, opts Options) (*Server, error) {
	if opts.Keeper != nil {
		link := opts.Keeper.Link()
		s, err := serve(mountpoint, link.Files(), link, store, opts)
		if err == nil {
			s.detach = link.Detach
			link.Serving(s.tree.Freeze)
		}
		return s, err
	}
	intake, err := device.NewIntake()
	if err != nil {
		return nil, err
	}
	fd, err := device.Mount(mountpoint, device.MountOptions{Source: opts.Source, AllowOther: opts.AllowOther})
	if err != nil {
		return nil, errors.Join(err, unix.Close(intake))
	}
	s, err := serve(mountpoint, device.Files{Device: fd, Intake: intake}, nil, store, opts)
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd), unix.Close(intake), detach.Unmount(mountpoint, detach.Lazily))
	}
	go s.conn.Close()
	mounted, err := deviceOf(mountpoint)
	if err = errors.Join(err, turnPollOff(mountpoint)); err != nil {
		return nil, errors.Join(err, detach.Unmount(mountpoint, detach.Lazily))
	}
	s.detach = func() error {
		if now, err := deviceOf(mountpoint); err != nil || now != mounted {
			return nil //nolint:nilerr // whatever is there now is not this mount
		}
		return detach.Unmount(mountpoint, detach.Lazily)
	}
	return s, nil
}

func serve(mountpoint string, files device.Files, link *keeper.Link, store *engine.Store, opts Options) (*Server, error) {
	conn, err := device.Open(files, opts.Logger)
	if err != nil {
		return nil, err
	}
	t := node.NewTree(node.Options{
		Store: store, Backend: opts.Backend, Policy: access.NewPolicy(store, opts.AllowOther),
		Journal: opts.Journal, Metrics: opts.Metrics, Logger: opts.Logger, Handover: files.Stash, Daemon: link, Notify: conn.WakePoller,
		Nudger: &watch.NudgerProcess{Mountpoint: mountpoint, Report: func(err error) { opts.Journal.Report("", err) }},
	})
	inodes := newInodeTable(t, files.Stash)
	t.Restore(conn.IsOrphan, inodes.adopt)
	t.HearOfRemovals(inodes.get(fuse.FUSE_ROOT_ID), func(name string) { conn.Invalidate(fuse.FUSE_ROOT_ID, name) })
	if link != nil {
		link.Restored()
	}
	conn.Serve(&raw{fuse.NewDefaultRawFileSystem(), conn, t, inodes, link})
	go inodes.evictOld(conn)
	go func() {
		<-conn.Ended()
		t.Stop()
	}()
	return &Server{tree: t, conn: conn}, nil
}

// turnPollOff has the kernel send its one POLL that gets ENOSYS. Go polls each file that it opens
// without letting go of its processor, and the goroutine that must answer may need that very one.
func turnPollOff(mountpoint string) error {
	fd, err := unix.Open(filepath.Join(mountpoint, ".errors"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	}
	return errors.Join(err, unix.Close(fd))
}

func deviceOf(path string) (uint64, error) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return st.Dev, err
}

// Done is closed when the kernel has unmounted the filesystem, or someone has
// asked the daemon to stop.
func (s *Server) Done() <-chan struct{} { return s.tree.Stopped() }

// Close ends the streams and detaches the mount, even if files are open, and
// stores their unfinished lines. The caller closes the store.
func (s *Server) Close() error {
	s.tree.EndStreams()
	err := s.detach()
	s.tree.Close(s.conn.Ended())
	return err
}
