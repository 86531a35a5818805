package tree

import (
	"context"
	"time"
)

// personalFile is .errors or .metrics, which show each user what that user may see. A node belongs
// to the user who looked it up, and its mode keeps the others out. Its fields never change.
type personalFile struct {
	textFile
	owner owner
	// goodUntil spares a large mount from making .metrics again for the open that follows a stat.
	goodUntil time.Time
}

// seesAll reports whether the caller is root or the mounting user.
func (t *Tree) seesAll(caller Caller) bool { return caller.UID == 0 || caller.UID == t.owner.uid }

// lookupPersonal returns nil if the name in the root is no personal file.
func (t *Tree) lookupPersonal(ctx context.Context, caller Caller, name string, old node) (node, error) {
	f := personalFile{owner: owner{caller.UID, caller.GID}}
	if t.seesAll(caller) {
		f.owner = t.owner
	}
	switch name {
	case ".errors":
		f.content, f.modified = t.journal.Text(caller.UID, t.seesAll(caller))
		f.bits = modeReadOnly &^ 0o077
	case metricsName:
		if same, ok := old.(*personalFile); ok && same.owner == f.owner && time.Now().Before(same.goodUntil) {
			return same, nil
		}
		began := time.Now()
		content, err := t.scrape(ctx, caller)
		if err != nil {
			return nil, err
		}
		f.textFile = textFile{content, began, modeReadOnly &^ 0o077}
		if took := time.Since(began); took > 10*time.Millisecond {
			f.goodUntil = time.Now().Add(min(took, time.Second))
		}
	default:
		return nil, nil
	}
	return reuse(old, f), nil
}
