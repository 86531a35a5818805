package node

import (
	"context"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/monitor"
)

const errorsName = ".errors"

// personalFile is .errors or .metrics, which show each user only what that user may see. A node belongs
// to the user who looked it up, and its mode keeps all others out.
type personalFile struct {
	text
	rights access.Rights
	listed bool
	// goodUntil spares a large mount from making .metrics again for the open that follows a stat.
	goodUntil time.Time
}

var (
	_ tree.File  = (*personalFile)(nil)
	_ tree.Saver = (*personalFile)(nil)
)

// personalRights gives root the same node as the mounting user, since both see everything.
func (m *mount) personalRights(user access.User) access.Rights {
	if m.Policy.SeesAll(user) {
		return m.Policy.Own(0o400)
	}
	return access.Rights{UID: user.UID, GID: user.GID, Bits: 0o400}
}

func (m *mount) newErrorsFile(user access.User) personalFile {
	lines, modified := m.Journal.Text(user.UID, m.Policy.SeesAll(user))
	return personalFile{text: newText(lines, modified), rights: m.personalRights(user), listed: true}
}

func (m *mount) lookupMetrics(ctx context.Context, user access.User, old tree.Node) (tree.Node, error) {
	rights := m.personalRights(user)
	began := time.Now()
	if same, ok := old.(*personalFile); ok && same.rights == rights && began.Before(same.goodUntil) {
		return same, nil
	}
	server := monitor.Server{Store: m.Store, Backend: m.Backend, Commons: m.commons, Journal: m.Journal, Restarts: m.Daemon.About().Restarts}
	page, err := m.Metrics.Scrape(ctx, server, viewer{m.Policy, user})
	if err != nil {
		return nil, err
	}
	f := &personalFile{text: newText(page, began), rights: rights}
	if took := time.Since(began); took > 10*time.Millisecond {
		f.goodUntil = time.Now().Add(min(took, time.Second))
	}
	return f, nil
}

func (f *personalFile) Traits() tree.Traits {
	return tree.Traits{Mode: syscall.S_IFREG | 0o400, Listed: f.listed}
}

func (f *personalFile) Rights() access.Rights { return f.rights }

type savedPersonalFile struct {
	Text   text          `cbor:"text,omitempty"`
	Rights access.Rights `cbor:"rights,omitempty"`
	Listed bool          `cbor:"listed,omitempty"`
}

func (f *personalFile) Save() any { return savedPersonalFile{f.text, f.rights, f.listed} }

func init() {
	tree.RegisterKind("personal", func(s savedPersonalFile, _ *rootDir, _ string) (tree.Node, error) {
		return &personalFile{text: s.Text, rights: s.Rights, listed: s.Listed}, nil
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
