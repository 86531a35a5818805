package node

import (
	"context"
	"sync"
	"time"

	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/fs/tree"
	"topicfs/internal/syntax/name"
)

// sharedContent is the bytes of a regular file that draws on several partitions. All the readers of one node
// share them, and they are made only for the first caller who needs them.
type sharedContent struct {
	mount  *mount
	source mergeable
	parsed name.Name
	// maker makes new content, and calls use with it.
	maker func(ctx context.Context, use func(view.Composite) error) error

	mu      sync.Mutex     // mu guards the fields below.
	content view.Composite // It is nil until it is made, and grows only while a reader has it open.
	readers int
}

// newSharedContent returns content that is a merge, unless the caller sets another maker.
func newSharedContent(m *mount, source mergeable, parsed name.Name) *sharedContent {
	c := &sharedContent{mount: m, source: source, parsed: parsed}
	c.maker = c.makeMerge
	return c
}

func (c *sharedContent) makeMerge(ctx context.Context, use func(view.Composite) error) error {
	merged, err := newMerge(ctx, c.source, c.parsed)
	if err != nil {
		return err
	}
	return use(merged)
}

// restoreMerge leaves the content unmade if no reader had it open.
func (c *sharedContent) restoreMerge(savedName string) error {
	merged, err := restoreMerge(c.source, savedName)
	if merged != nil {
		c.content = merged
	}
	return err
}

// made returns the content, or nil if it has not been made.
func (c *sharedContent) made() view.Composite {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.content
}

// contentName returns the name under which the engine keeps the content while a reader has it open, or "".
func (c *sharedContent) contentName() string {
	if content := c.made(); content != nil {
		return content.Name()
	}
	return ""
}

// isMergeOf reports whether the content is the same as a new merge for a name would be.
func (c *sharedContent) isMergeOf(ctx context.Context, parsed name.Name) bool {
	merged, isMerge := c.made().(*merge.Merge)
	if !isMerge {
		return false
	}
	shares, err := sharesOf(ctx, c.source, parsed)
	return err == nil && merged.Shows(ctx, shares, parsed.Period())
}

// withContent calls use with the content. It makes that if there is none, or if the cleaner has
// removed some of its records while it had no reader.
func (c *sharedContent) withContent(ctx context.Context, use func(view.Composite) error) error {
	mayReplace := func(err error) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.readers == 0 && overtaken(c.parsed.From)(err)
	}
	isFirstTry := true
	return tree.RetryWhile(mayReplace, func() error {
		content := c.made()
		isGood := isFirstTry && content != nil
		isFirstTry = false
		if isGood {
			return use(content)
		}
		return c.maker(ctx, func(fresh view.Composite) error { return use(c.replace(content, fresh)) })
	})
}

// replace puts fresh content in the place of old, unless another caller has. It returns what is there.
func (c *sharedContent) replace(old, fresh view.Composite) view.Composite {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.content == old && c.readers == 0 {
		c.content = fresh
	}
	return c.content
}

// fetchNewPartitions does nothing unless the content would take them in.
func (c *sharedContent) fetchNewPartitions(content view.Composite) {
	if merged, isMerge := content.(*merge.Merge); isMerge && merged.Grows() && c.mount.Backend.IsRemote() {
		c.source.fetchNewPartitions()
	}
}

func (c *sharedContent) statContent(ctx context.Context) (size int64, modified time.Time, err error) {
	err = c.withContent(ctx, func(content view.Composite) (err error) {
		c.fetchNewPartitions(content)
		size, err = content.Size(ctx)
		modified = content.Modified()
		return err
	})
	return size, modified, err
}

// openReader opens the content and counts the reader in one step, so that nobody replaces the content in between.
func (c *sharedContent) openReader() (tree.Reader, error) {
	h := &contentReader{shared: c, counter: c.mount.newReadCounter(c.source.readsPath(), c.parsed.Format)}
	err := c.withContent(context.Background(), func(view.Composite) (err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		h.reader, err = c.content.Open()
		if err == nil {
			c.readers++
		}
		return err
	})
	return h, err
}

// contentReader is a sharedContent that is open for reading.
type contentReader struct {
	shared  *sharedContent
	reader  view.CompositeReader
	counter readCounter
}

func (h *contentReader) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if r.Cached {
		return tree.Reply{}, tree.ErrUncached
	}
	h.shared.fetchNewPartitions(h.shared.made())
	reply, err := readAt(ctx, h.reader.ReadAt, r)
	h.counter.count(reply.Bytes)
	return reply, err
}

func (*contentReader) Closing() tree.Closing { return tree.CloseIsSlow }

func (h *contentReader) Release() error {
	h.shared.mu.Lock()
	h.shared.readers--
	h.shared.mu.Unlock()
	h.reader.Close()
	return nil
}
