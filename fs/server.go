package fs

import (
	"log/slog"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fs/access"
	"topicfs/fs/device"
	"topicfs/fs/node"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/monitor"
)

// Keeper is the process that holds the mount, as a worker sees it.
type Keeper interface {
	node.Daemon
	// ExitIfAlone ends this process if the keeper has died.
	ExitIfAlone()
	// Detach unmounts, even if files are open.
	Detach() error
}

// Options is what a server needs besides its store.
type Options struct {
	Keeper Keeper
	Device device.Options
	// Backend owns the records, and takes every change.
	Backend backend.Backend
	// Journal has the lines of the .errors file.
	Journal *monitor.Journal
	// Metrics has the series of the .metrics file.
	Metrics *monitor.Metrics
	// Nudger raises inotify events for files that grow.
	Nudger watch.Nudger
	Logger *slog.Logger
	// AllowOther means that other users come in, and that the kernel checks the modes.
	AllowOther bool
}

// Server serves one mount for as long as this worker lives.
type Server struct{ raw *raw }

// Restore takes over a mount, with the names and open files that the last worker left, if there was
// one. No request is answered until Serve is called.
func Restore(store *engine.Store, opts Options) (*Server, error) {
	conn, err := device.Open(opts.Device, opts.Logger)
	if err != nil {
		return nil, err
	}
	t := node.NewTree(node.Options{
		Store:    store,
		Backend:  opts.Backend,
		Policy:   access.NewPolicy(store, opts.AllowOther),
		Journal:  opts.Journal,
		Metrics:  opts.Metrics,
		Logger:   opts.Logger,
		Handover: opts.Device.Stash,
		Daemon:   opts.Keeper,
		Nudger:   opts.Nudger,
		Notify:   conn.WakePoller,
	})
	inodes := newInodeTable(t, opts.Device.Stash)
	t.Restore(conn.IsOrphan, inodes.restore)
	t.HearOfRemovals(inodes.get(fuse.FUSE_ROOT_ID), func(name string) { conn.Invalidate(fuse.FUSE_ROOT_ID, name) })
	return &Server{&raw{fuse.NewDefaultRawFileSystem(), conn, t, inodes, opts.Keeper}}, nil
}

// Serve starts to answer requests, and returns once the mount works.
func (s *Server) Serve() {
	r := s.raw
	r.conn.Serve(r)
	go r.inodes.evictOld(r.conn)
	go func() {
		<-r.conn.Ended()
		r.tree.Stop()
	}()
}

// Freeze waits for the appends that are under way, and holds up all later ones. The worker can then
// exit for a reload without leaving a write whose outcome is unknown.
func (s *Server) Freeze() { s.raw.tree.Freeze() }

// HasSlowRequest reports whether a request has been running since the last call, or longer.
func (s *Server) HasSlowRequest() bool { return s.raw.conn.HasSlowRequest() }

// Done is closed when the kernel has unmounted the filesystem, or someone has asked the daemon to stop.
func (s *Server) Done() <-chan struct{} { return s.raw.tree.Stopped() }

// Close ends the streams, unmounts even if files are open, and stores the unfinished lines of those
// files. The caller closes the store.
func (s *Server) Close() error {
	r := s.raw
	r.tree.EndStreams()
	err := r.keeper.Detach()
	r.tree.Close(r.conn.Ended())
	return err
}
