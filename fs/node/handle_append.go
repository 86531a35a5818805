package node

import (
	"context"
	"errors"
	"syscall"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/failpoint"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// checkAppendOnly refuses any open for writing but an append. sync(1) opens a file that cannot be read
// with O_WRONLY|O_NONBLOCK, so that open is let in. A write through it is still refused.
func checkAppendOnly(flags tree.Flags) error {
	if flags.Has(syscall.O_TRUNC) || flags.Writes() && !flags.Has(syscall.O_APPEND|syscall.O_NONBLOCK) {
		return tree.ErrAppendOnly
	}
	return nil
}

// writePosition lets a file that was opened without O_APPEND append, as long as its writer seeks to the end
// once and then only writes on. Any other write means to change bytes that are there.
type writePosition struct {
	Begun bool `cbor:"begun,omitempty"`
	// Next is where the next write must be. Before the first write, it is the file's size at the open.
	Next int64 `cbor:"next,omitempty"`
}

// check refuses every write if p is nil.
func (p *writePosition) check(position int64) error {
	if p == nil {
		return tree.ErrAppendOnly
	}
	if position < p.Next || p.Begun && position > p.Next {
		return fault.New(syscall.EPERM, "records can only be appended; without O_APPEND, seek to the end before the first write, and never again")
	}
	return nil
}

// destination is the partition, or the partitions, that an open file's records go to.
type destination interface {
	Sync() error
	// logEnd returns the offset that a partition's next record will get.
	logEnd(number int) (int64, error)
}

type onePartition struct{ backend.Partition }

func (p onePartition) logEnd(int) (int64, error) {
	log, err := p.StoredRecords()
	if err != nil {
		return 0, err
	}
	return log.LogEnd(), nil
}

// appendHandle is a file that is open for appending records.
type appendHandle struct {
	file        *tree.OpenFile
	handover    handover.Store
	destination destination
	progress    *ingest.Progress
	writer      *ingest.Writer
	position    *writePosition // It is nil unless a partition's log was opened without O_APPEND. It is replaced, never changed.
	// checkWrite, if it is set, can refuse a write before any of it is stored.
	checkWrite func(tree.Write) error
	// opener is the process that opened the file, or 0 if that is not known.
	opener uint32
	// savedSize is how many bytes of an unfinished line have been saved. replaced means that another line has begun since.
	savedSize int
	replaced  bool
	lastSaved *savedAppendHandle // This is what Save last returned.
	count     handover.Numbers   // This spares Unsaved an allocation at each write.
}

var _ tree.Appender = (*appendHandle)(nil)

// newAppendHandle returns a handle whose writer the caller must set.
func (m *mount) newAppendHandle(file *tree.OpenFile, to destination) *appendHandle {
	h := &appendHandle{file: file, handover: m.Handover, destination: to}
	h.progress = ingest.NewProgress(m.Handover, file.Key(handover.Progress))
	// Finding the process is slow. Flush needs it only to refuse a malformed line, and plain log has none.
	if file.Entry().Name != "log" {
		h.opener = access.ProcessOf(file.Thread())
	}
	return h
}

// newLogHandle returns a handle that appends records of one format to one partition.
func (m *mount) newLogHandle(file *tree.OpenFile, p backend.Partition, f *format.Format) *appendHandle {
	h := m.newAppendHandle(file, onePartition{p})
	h.writer = ingest.New(h.progress.Sink(0, p.WithObserver), f)
	return h
}

func (h *appendHandle) Write(_ context.Context, w tree.Write) (int, error) {
	if !w.Flags.Has(syscall.O_APPEND) { // This is checked at each write, because fcntl can clear the flag after the open.
		if err := h.position.check(w.Position); err != nil {
			return 0, err
		}
	}
	err := h.progress.Begin(w.Caller.Request)
	if err == nil && h.checkWrite != nil {
		err = h.checkWrite(w)
	}
	if err != nil {
		return 0, h.Refuse(w, err)
	}
	n, err := h.writer.Write(w.Data, w.MayBeCut)
	failpoint.Reach(failpoint.WriteStored, w.Data)
	h.replaced = len(h.writer.Pending()) != h.savedSize+len(w.Data) || h.writer.IsUTF16()
	if n == 0 {
		return 0, err
	}
	// The kernel sends no fsync for a write under O_DSYNC, or O_SYNC, which includes that bit.
	if w.Flags.Has(syscall.O_DSYNC) {
		if err := h.destination.Sync(); err != nil {
			h.writer.Fail(err)
			return 0, err
		}
	}
	if h.position != nil {
		h.position = &writePosition{Begun: true, Next: w.Position + int64(n)}
	}
	return n, err
}

func (h *appendHandle) Refuse(w tree.Write, cause error) error {
	_ = h.progress.Begin(w.Caller.Request) // This is only so that any notes of an earlier attempt are deleted.
	return h.writer.Refuse(w.Data, w.MayBeCut, cause)
}

func (h *appendHandle) Pending() []byte  { return h.writer.Pending() }
func (h *appendHandle) Err() error       { return h.writer.Err() }
func (h *appendHandle) Fail(cause error) { h.writer.Fail(cause) }

// Flush tells the writer of an unfinished line whether the last close will refuse it, since nobody gets the
// result of that. The line counts as ended only if its writer also opened the file. Any other writer may be one of
// several commands under a shell's redirection, and the next command may finish the line.
func (h *appendHandle) Flush(c tree.Close) (bool, error) {
	unfinished := h.writer.Unfinished()
	if err := h.writer.Err(); err != nil || !unfinished || !c.ByLastWriter {
		return unfinished, err
	}
	endsHere := h.opener != 0 && h.opener == access.ProcessOf(c.Thread)
	return true, tree.Unlogged(h.writer.CheckClose(endsHere)) // If the line is lost, the last close reports that.
}

func (h *appendHandle) Closing() tree.Closing {
	if h.writer.Unfinished() {
		return tree.CloseChanges
	}
	return tree.CloseIsQuick
}

func (h *appendHandle) Release() error {
	if err := h.progress.Begin(ingest.LastClose); err != nil {
		h.writer.Fail(err)
	}
	return h.writer.Close()
}

type savedAppendHandle struct {
	Writer   ingest.Marks     `cbor:"writer,omitempty"`
	Refusal  *tree.SavedError `cbor:"refusal,omitempty"`
	Err      *tree.SavedError `cbor:"err,omitempty"`
	Position *writePosition   `cbor:"position,omitempty"`
	Opener   uint32           `cbor:"opener,omitempty"`
}

type savedCount struct {
	Stored int `cbor:"stored,omitempty"`
}

func (h *appendHandle) Save() any {
	s := h.saved()
	if h.lastSaved == nil && s == (savedAppendHandle{}) {
		return nil
	}
	if h.lastSaved == nil || s != *h.lastSaved {
		h.lastSaved = new(s)
	}
	return h.lastSaved
}

func (h *appendHandle) saved() savedAppendHandle {
	s := h.writer.State()
	return savedAppendHandle{s.Marks, tree.SaveError(s.Refusal), tree.SaveError(s.Err), h.position, h.opener}
}

// Unsaved saves only the new part of a line that has grown, or a long line that is written in small pieces
// would cost the square of its length.
func (h *appendHandle) Unsaved() (pending, count, progress handover.Change) {
	key := h.file.Key(handover.Pending)
	line := h.writer.Pending()
	switch {
	case len(line) == 0 && h.savedSize > 0:
		pending = handover.Delete(key)
	case h.replaced && len(line) > 0:
		pending = handover.PutBytes(key, line)
	case len(line) > h.savedSize:
		pending = handover.AppendBytes(key, line[h.savedSize:])
	}
	h.savedSize = len(line)
	h.replaced = false
	if stored := h.writer.Stored(); stored > 0 {
		h.count = handover.NewNumbers(h.count).Int("stored", int64(stored))
		count = handover.PutBytes(h.file.Key(handover.Stored), h.count)
	}
	return pending, count, h.progress.Finish()
}

// restoreIf does nothing if saved is nil, so that a node can open and reopen a file with the same code.
func (h *appendHandle) restoreIf(saved tree.Saved) error {
	if saved == nil {
		return nil
	}
	s, err := tree.StateOf[savedAppendHandle](saved)
	if err != nil {
		return err
	}
	return h.restore(s)
}

func (h *appendHandle) restore(s savedAppendHandle) error {
	count, _ := handover.Load[savedCount](h.handover, h.file.Key(handover.Stored))
	pending := h.handover.Get(h.file.Key(handover.Pending))
	h.writer.Restore(ingest.State{Marks: s.Writer, Stored: count.Stored, Pending: pending, Refusal: s.Refusal.Restore(), Err: s.Err.Restore()})
	h.position = s.Position
	h.opener = s.Opener
	h.savedSize = len(pending)
	return h.progress.Restore(h.destination.logEnd)
}

// openForReadAndAppend opens whichever of a file's two sides the flags ask for. The reader comes first,
// because opening it may change the file's size, at which the appender starts.
func openForReadAndAppend(flags tree.Flags, openReader func() (tree.Reader, error), openAppender func() (tree.Appender, error)) (tree.Handle, error) {
	if !flags.Writes() {
		return openReader()
	}
	if !flags.Reads() {
		return openAppender()
	}
	reader, err := openReader()
	if err != nil {
		return nil, err
	}
	appender, err := openAppender()
	if err != nil {
		return nil, errors.Join(err, reader.Release())
	}
	return readAppendHandle{appender, reader}, nil
}

type readAppendHandle struct {
	tree.Appender
	reader tree.Reader
}

func (h readAppendHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	return h.reader.Read(ctx, r)
}

func (h readAppendHandle) Closing() tree.Closing {
	return max(h.reader.Closing(), h.Appender.Closing())
}

func (h readAppendHandle) Release() error {
	err := h.reader.Release()
	return errors.Join(err, h.Appender.Release())
}
