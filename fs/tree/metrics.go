package tree

import (
	"bytes"
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"topicfs/internal/monitor"
)

const metricsName = ".metrics"

func (f *OpenFile) countRead(reply Reply) {
	switch f.entry.node.(type) {
	case *viewFile, *followFile, *topicFile:
	default:
		return
	}
	name := strings.TrimSuffix(f.entry.Name, ".follow")
	if _, inSegments := f.entry.Parent.node.(*segmentsDir); inSegments {
		name = f.entry.Parent.Name
	}
	_, isValue := f.entry.Parent.node.(*keysDir)
	if f.entry.reads.Bytes.Add(int64(reply.Size)); !isValue && !strings.HasSuffix(name, ".batches") && !strings.HasSuffix(name, ".raw") {
		if reply.lines == 0 {
			reply.lines = countLines(reply.Bytes)
		}
		f.entry.reads.Records.Add(int64(reply.lines))
	}
}

func countLines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }

type viewer struct {
	t      *Tree
	caller Caller
}

func (v viewer) may(path string, mode, want uint32) bool {
	return v.SeesAll() || v.t.allows(v.caller, v.t.stored(path, mode), want)
}

func (v viewer) SeesAll() bool              { return v.t.seesAll(v.caller) }
func (v viewer) SeesTopic(name string) bool { return v.may(name, modeDir, unix.X_OK) }
func (v viewer) SeesPartition(path string) bool {
	return v.may(path, modeDir, unix.X_OK) && v.may(path+"/log", modeReadWrite, unix.R_OK)
}
func (v viewer) SeesCursors(path string) bool {
	return v.may(path+"/cursors", modeDir, unix.R_OK|unix.X_OK)
}

func (t *Tree) scrape(ctx context.Context, caller Caller) (string, error) {
	server := monitor.Server{Store: t.store, Backend: t.backend, Commons: t.commons, Journal: t.journal}
	if t.daemon != nil {
		server.Restarts = t.daemon.About().Restarts
	}
	return t.metrics.Scrape(ctx, server, viewer{t, caller})
}
