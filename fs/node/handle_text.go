package node

import (
	"context"
	"time"

	"topicfs/fs/tree"
)

// text is a small file's content as it was when its name was looked up. When the content
// changes, the name gets another node, so fstat and read always agree. Several kinds embed it.
type text struct {
	Content string    `cbor:"content,omitempty"`
	Time    savedTime `cbor:"time,omitempty"`
}

// savedTime is a time in a form that can be saved whatever its year, since a record may have any timestamp.
type savedTime struct {
	Seconds int64 `cbor:"seconds,omitempty"`
	Nanos   int   `cbor:"nanos,omitempty"`
}

func saveTime(t time.Time) savedTime { return savedTime{t.Unix(), t.Nanosecond()} }
func (i savedTime) time() time.Time  { return time.Unix(i.Seconds, int64(i.Nanos)) }

func newText(content string, modified time.Time) text { return text{content, saveTime(modified)} }

func (t text) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return int64(len(t.Content)), t.Time.time(), nil
}

func (t text) Open(*tree.OpenFile) (tree.Handle, error) { return textHandle(t.Content), nil }

// textHandle reads a text. The handles of files that can also be written embed it.
type textHandle string

func (textHandle) Closing() tree.Closing { return tree.CloseIsQuick }
func (textHandle) Release() error        { return nil }

func (h textHandle) Read(_ context.Context, r tree.Read) (tree.Reply, error) {
	if r.Cached {
		return tree.Reply{}, tree.ErrUncached
	}
	rest := h[min(r.Position, int64(len(h))):]
	n := copy(r.Dst, rest)
	return tree.BytesReply(r.Dst[:n]), nil
}
