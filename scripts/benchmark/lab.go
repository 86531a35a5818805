package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// lab is a run's scratch directory and what lives in it. Each server and data
// set is made at its first use.
type lab struct {
	options
	ctx      context.Context
	dir      string
	names    int
	cleanups []func()

	corpus       func() *corpus
	mount        func() *daemon
	loaded       func() partition // holds the corpus
	large        func() *daemon
	keyed        func() *daemon
	null         func() nullFS
	floor        func() floorFS
	redis        func() *redisPeer
	nats         func() *natsPeer
	kafka        func() apache
	clusterMount func() *daemon
	crowded      map[int]*daemon // by the count of partitions
}

func newLab(ctx context.Context, o options) *lab {
	l := &lab{options: o, ctx: ctx, dir: must(os.MkdirTemp(must(filepath.Abs(o.parent)), "topicfs-bench-"))}
	l.atClose(func() { check(os.RemoveAll(l.dir)) })
	l.crowded = map[int]*daemon{}
	l.corpus = sync.OnceValue(l.newCorpus)
	l.mount = sync.OnceValue(func() *daemon { return l.newDaemon() })
	l.loaded = sync.OnceValue(func() partition { return l.mount().load(l.corpus().path) })
	l.large = sync.OnceValue(l.newLargeStore)
	l.keyed = sync.OnceValue(l.newKeyedStore)
	l.null = sync.OnceValue(l.startNull)
	l.floor = sync.OnceValue(l.startFloor)
	l.redis = sync.OnceValue(l.startRedis)
	l.nats = sync.OnceValue(l.startNATS)
	l.kafka = sync.OnceValue(l.startApache)
	l.clusterMount = sync.OnceValue(l.newClusterMount)
	return l
}

func (l *lab) build() {
	if l.binary == "" {
		l.binary = l.path("topicfs")
		l.run("go", "build", "-C", l.source, "-o", l.binary, ".")
	}
	l.binary = must(filepath.Abs(l.binary))
}

func (l *lab) atClose(cleanup func()) { l.cleanups = append(l.cleanups, cleanup) }

func (l *lab) close() {
	for _, cleanup := range slices.Backward(l.cleanups) {
		if err := attempt(cleanup); err != nil {
			fmt.Fprintln(os.Stderr, "bench: cleaning up:", err)
		}
	}
}

func (l *lab) checkInterrupt() { check(context.Cause(l.ctx)) }

// scaled applies -scale to a count.
func (l *lab) scaled(count int) int { return max(10, int(float64(count)*l.scale)) }

func (l *lab) name(kind string) string {
	l.names++
	return fmt.Sprintf("%s-%d", kind, l.names)
}

func (l *lab) path(kind string) string { return filepath.Join(l.dir, l.name(kind)) }

func (l *lab) mkdir(kind string) string {
	dir := l.path(kind)
	check(os.Mkdir(dir, 0o700))
	return dir
}

// save makes a file, synced so that its writeback disturbs no round.
func (l *lab) save(data []byte) string {
	path := l.path("input")
	check(os.WriteFile(path, data, 0o600))
	l.run("sync", path)
	return path
}

func (l *lab) finish(cmd *exec.Cmd) {
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	if err := cmd.Run(); err != nil {
		failf("%s: %w: %s", cmd, err, &complaint)
	}
}

func (l *lab) run(program string, args ...string) string {
	var output strings.Builder
	cmd := exec.CommandContext(l.ctx, program, args...)
	cmd.Stdout = &output
	l.finish(cmd)
	return output.String()
}

// cat returns the seconds that `cat from >> to` takes.
func (l *lab) cat(from, to string) float64 {
	cmd := exec.CommandContext(l.ctx, "cat", from)
	return timed(func() {
		out := os.NewFile(uintptr(open(to, appending|syscall.O_CREAT)), to)
		defer out.Close()
		cmd.Stdout = out
		l.finish(cmd)
	})
}

func timed(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// process is a server that this program started.
type process struct {
	pid      int
	greeting string // what followed the marker
	stop     func()
}

// start returns once the server has printed marker.
func (l *lab) start(marker, program string, args ...string) process {
	log := must(os.Create(l.path("log")))
	defer log.Close()
	cmd := exec.Command(program, args...)
	// In its own process group the server does not get the terminal's SIGINT, so the lab can stop it in turn.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Stderr = log
	output := bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	stop := sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have exited already.
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			failf("%s: %w: %s", cmd, err, must(os.ReadFile(log.Name())))
		}
	})
	l.atClose(stop)
	for {
		line, err := output.ReadString('\n')
		if err != nil {
			failf("%s ended before it was ready: %s", cmd, must(os.ReadFile(log.Name())))
		}
		if _, greeting, found := strings.Cut(line, marker); found {
			go func() { _, _ = output.WriteTo(io.Discard) }()
			return process{cmd.Process.Pid, strings.TrimSpace(greeting), stop}
		}
	}
}

// readyMarker is what this program's own servers print.
const readyMarker = "ready:"
