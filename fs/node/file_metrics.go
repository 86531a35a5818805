package node

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/monitor"
)

// metricsFile shows one user the metrics that this user may see. The node belongs to the user
// who looked it up, and its mode keeps all others out.
type metricsFile struct {
	text
	rights access.Rights
	// goodUntil spares a large mount from making the page again for the open that follows a stat.
	goodUntil time.Time
}

var (
	_ tree.File  = (*metricsFile)(nil)
	_ tree.Saver = (*metricsFile)(nil)
)

func (m *mount) lookupMetrics(ctx context.Context, user access.User, old tree.Node) (tree.Node, error) {
	rights := m.personalRights(user)
	began := time.Now()
	if same, ok := old.(*metricsFile); ok && same.rights == rights && began.Before(same.goodUntil) {
		return same, nil
	}
	server := monitor.Server{Store: m.Store, Backend: m.Backend, Commons: m.commons, Journal: m.Journal, Restarts: m.Daemon.About().Restarts}
	page, err := m.Metrics.Scrape(ctx, server, viewer{m.Policy, user})
	if err != nil {
		return nil, err
	}
	f := &metricsFile{text: newText(page, began), rights: rights}
	if took := time.Since(began); took > 10*time.Millisecond {
		f.goodUntil = time.Now().Add(min(took, time.Second))
	}
	return f, nil
}

func (*metricsFile) Traits() tree.Traits     { return tree.Traits{Mode: modePersonal} }
func (f *metricsFile) Rights() access.Rights { return f.rights }

type savedMetricsFile struct {
	Text   text          `cbor:"text,omitempty"`
	Rights access.Rights `cbor:"rights,omitempty"`
}

func (f *metricsFile) Save() any { return savedMetricsFile{f.text, f.rights} }

func init() {
	tree.RegisterKind("metrics", func(s savedMetricsFile, _ *rootDir, _ string) (tree.Node, error) {
		return &metricsFile{text: s.Text, rights: s.Rights}, nil
	})
}

// viewer lets a user see the metrics of the files that this user could read.
type viewer struct {
	policy *access.Policy
	user   access.User
}

func (v viewer) may(rightsOf func(path string) access.Rights, path string, want uint32) bool {
	return v.SeesAll() || v.policy.Allows(v.user, rightsOf(path), want)
}

func (v viewer) SeesAll() bool              { return v.policy.SeesAll(v.user) }
func (v viewer) SeesTopic(name string) bool { return v.may(v.policy.Dir, name, unix.X_OK) }

func (v viewer) SeesPartition(path string) bool {
	return v.may(v.policy.Dir, path, unix.X_OK) && v.may(v.policy.File, path+"/log", unix.R_OK)
}

func (v viewer) SeesCursors(path string) bool {
	return v.may(v.policy.Dir, path+"/cursors", unix.R_OK|unix.X_OK)
}
