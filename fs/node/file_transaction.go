package node

import (
	"context"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
)

// transactionFile is cursors/transaction=CURSOR, which takes the commands that begin and end that cursor's
// transactions. Its last close aborts one that is still open.
type transactionFile struct {
	parent *cursorsDir
	cursor string
}

var (
	_ tree.File   = (*transactionFile)(nil)
	_ tree.Guard  = (*transactionFile)(nil)
	_ tree.Writer = (*transactionHandle)(nil)
)

func (d *cursorsDir) lookupTransaction(cursor string, old tree.Node) (tree.Node, error) {
	if err := name.CheckCursor(cursor); err != nil {
		return nil, err
	}
	return reuse(old, transactionFile{d, cursor}), nil
}

func (*transactionFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeWriteOnly, Transient: true, IgnoresTruncation: true}
}

// Rights and Permit let in those who may move the cursor.
func (f *transactionFile) Rights() access.Rights { return f.parent.Rights().Only(modeWriteOnly) }

func (f *transactionFile) Permit(user access.User, _ uint32) error {
	return f.parent.dir.permitReader(user)
}

func (f *transactionFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.parent.dir.statEmpty()
}

func (f *transactionFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	h := &transactionHandle{node: f, transactor: f.parent.dir.newTransactor(file)}
	h.run = h.runCommand
	return h, nil
}

type transactionHandle struct {
	commandHandle
	node       *transactionFile
	transactor transactor
}

// Write leaves the file usable after a refusal, so that another transaction can begin.
func (h *transactionHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	n, err := h.commandHandle.Write(ctx, w)
	h.err = nil
	return n, err
}

func (h *transactionHandle) runCommand(ctx context.Context, command, argument string) error {
	if command != "begin" {
		return h.transactor.end(ctx, command, argument)
	}
	cursors := h.node.parent
	return h.transactor.begin(argument, cursors.dir.number, func() (backend.Transaction, error) {
		return cursors.owner.Begin(context.WithoutCancel(ctx), h.node.cursor)
	})
}

func (*transactionHandle) Closing() tree.Closing { return tree.CloseIsSlow }

func (h *transactionHandle) Release() error {
	h.transactor.abort()
	return nil
}
