package node

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"topicfs/engine/txn"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/ingest"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// Nothing here is saved for the next worker, since a transaction ends with its worker. The next one knows no
// transaction of that name, so it refuses the rest of the records and the commit.

var errNotOpen = fault.Of(txn.ErrAborted, "no such transaction is open; it has ended or was never begun, or the daemon has restarted")

// transactionKey gives each user names of their own, so that nobody can add to another's transaction or spoil it.
type transactionKey struct {
	uid  uint32
	name string
}

// transaction is an open transaction, which takes records from one file at a time.
type transaction struct {
	key   transactionKey
	owner backend.Transaction
	// source is the number of the partition whose cursor it moves.
	source int

	mu sync.Mutex // mu guards the fields below, and is held while writer is used.
	// writer belongs to the file that was opened last.
	writer *ingest.Writer
	// err is why the transaction takes no more records.
	err error
}

func (m *mount) findTransaction(file *tree.OpenFile, name string) (*transaction, error) {
	t, found := m.transactions.Load(transactionKey{file.UID(), name})
	if !found {
		return nil, errNotOpen
	}
	return t.(*transaction), nil
}

// switchTo ends the last line of the file so far, and gives the transaction to the next. That file's last
// close would not do, since it comes late and nobody gets its result.
func (t *transaction) switchTo(next *ingest.Writer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && t.writer != nil {
		t.err = t.writer.Close()
	}
	if t.err == nil {
		t.writer = next
	}
	return t.err
}

// use calls work, unless the transaction has ended or gone on to another file. After a failure it cannot commit.
func (t *transaction) use(w *ingest.Writer, work func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.err != nil:
	case t.writer != w:
		t.err = fault.New(syscall.EINVAL, "a transaction takes records from one file at a time, and another has been opened since this one")
	default:
		t.err = work()
	}
	return t.err
}

func (t *transaction) failure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// checkLastLine returns why w's unfinished line could not be stored, and changes nothing.
func (t *transaction) checkLastLine(w *ingest.Writer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil || t.writer != w {
		return nil
	}
	return w.CheckClose(true)
}

func (t *transaction) commit(ctx context.Context, from, to int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && t.writer != nil {
		t.err = t.writer.Close()
	}
	if t.err != nil {
		return fmt.Errorf("nothing was stored, since a write has failed: %w", t.err)
	}
	t.err = errNotOpen
	return t.owner.Commit(ctx, from, to)
}

// abort does no harm after a commit.
func (t *transaction) abort() {
	t.owner.Abort()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = errNotOpen
	if t.writer != nil {
		t.writer.Fail(t.err) // This frees its unfinished line.
	}
}

// transactor runs the commands begin, commit and abort for one open file, which has one transaction at a time.
type transactor struct {
	mount   *mount
	uid     uint32
	current *transaction
}

func (m *mount) newTransactor(file *tree.OpenFile) transactor {
	return transactor{mount: m, uid: file.UID()}
}

// begin aborts the file's transaction so far, and gives a name to the one that start returns.
func (r *transactor) begin(chosen string, source int, start func() (backend.Transaction, error)) error {
	if err := name.CheckTransaction(chosen); err != nil {
		return err
	}
	r.abort()
	owner, err := start()
	if err != nil {
		return fmt.Errorf("transaction %s: %w", chosen, err)
	}
	t := &transaction{key: transactionKey{r.uid, chosen}, owner: owner, source: source}
	if _, isTaken := r.mount.transactions.LoadOrStore(t.key, t); isTaken {
		owner.Abort()
		return fault.New(syscall.EINVAL, "another transaction of yours has the name %s; choose one at random", chosen)
	}
	r.current = t
	return nil
}

// end runs commit or abort. Either leaves no transaction open, even if it fails.
func (r *transactor) end(ctx context.Context, command, argument string) error {
	defer r.abort()
	first, second, _ := strings.Cut(argument, " ")
	from, fromErr := strconv.ParseUint(first, 10, 63)
	to, toErr := strconv.ParseUint(second, 10, 63)
	switch {
	case command == "abort" && argument == "":
		return nil
	case command != "commit" || fromErr != nil || toErr != nil:
		return fault.New(syscall.EINVAL, "%.80q is no command; use begin NAME, commit FROM TO or abort", command+" "+argument)
	case r.current == nil:
		return errNotOpen
	}
	// A signal to the caller must not interrupt a commit, which cannot be made a second time.
	if err := r.current.commit(context.WithoutCancel(ctx), int64(from), int64(to)); err != nil {
		return fmt.Errorf("transaction %s: %w", r.current.key.name, err)
	}
	return nil
}

func (r *transactor) abort() {
	if r.current != nil {
		r.mount.transactions.Delete(r.current.key)
		r.current.abort()
		r.current = nil
	}
}
