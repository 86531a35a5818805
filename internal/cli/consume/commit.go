package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

const (
	// sendBuffer is as much as the kernel gives the daemon in one request, wherever the buffer begins.
	sendBuffer = 1<<20 - 4096
	// mostAttempts bounds the transactions for one commit. With their pauses they last through some restarts of a broker.
	mostAttempts        = 30
	longestAttemptPause = 2 * time.Second
)

// After either of these, the stage gives the run up and goes by the cursor.
var (
	errMoved      = errors.New("the cursor was moved during the run, so the run's output is dropped")
	errReassigned = errors.New("the group has given the partition to another member, so the run's output is dropped")
)

// errReplaced ends the stage, whose lock and open file are those of the cursor that is gone.
var errReplaced = errors.New("the cursor was removed and made again, so the run's output is dropped; start consume again to go on from the new one")

var errUnsure = errors.New("the commit may still take effect, and the cursor will show whether it has")

// delivery is text for one log.
type delivery struct {
	log  string
	text *io.SectionReader
	// isOutput means that the command made the text, so a refusal is a failure of the run.
	isOutput bool
}

// commit appends the deliveries and moves the cursor, in one transaction.
func (c *Consumer) commit(ctx context.Context, cursor *lockedCursor, from, to int64, deliveries []delivery) error {
	mayHaveCommitted := false
	err := c.transact(ctx, cursor, func(commands io.Writer) error {
		// A transaction begins only once the last has ended. So the cursor now says how that one ended.
		if now, err := cursor.offset(); err != nil {
			return err
		} else if now != from {
			return errMoved
		}
		if err := c.send(deliveries); err != nil {
			return err
		}
		mayHaveCommitted = true
		_, err := fmt.Fprintln(commands, "commit", from, to)
		if errors.Is(err, syscall.EEXIST) {
			return errMoved
		}
		return c.explain(err, "cannot commit to cursor "+cursor.path())
	})
	if mayHaveCommitted && isPassing(err) {
		return fmt.Errorf("%w; %w", err, errUnsure)
	}
	if !errors.Is(err, errMoved) {
		return err
	}
	switch now, readErr := cursor.offset(); {
	case readErr != nil:
	case now == to && mayHaveCommitted:
		return nil
	case now == from && cursor.isReplaced():
		err = errReplaced
	}
	return fmt.Errorf("%s: %w", cursor.path(), err)
}

// checkOutput finds out whether --to would refuse some output. Only a transaction can tell, so it aborts one.
func (c *Consumer) checkOutput(ctx context.Context, cursor *lockedCursor, output *io.SectionReader) error {
	if c.opts.To == "" || output.Size() == 0 {
		return nil
	}
	return c.transact(ctx, cursor, func(io.Writer) error { return c.send([]delivery{{c.opts.To, output, true}}) })
}

// transact calls work in a new transaction, and again if something other than its records has ended that one,
// such as a restart of the daemon.
func (c *Consumer) transact(ctx context.Context, cursor *lockedCursor, work func(commands io.Writer) error) error {
	delay := time.Millisecond
	for attempt := 1; ; attempt++ {
		err := c.transactOnce(cursor, work)
		if err != nil && c.member != nil && c.member.hasLost(filepath.Base(cursor.dir)) {
			return fmt.Errorf("%s: %w", cursor.dir, errReassigned)
		}
		if !isPassing(err) || attempt == mostAttempts || !pause(ctx, delay) {
			return err
		}
		delay = min(2*delay, longestAttemptPause)
	}
}

// isPassing reports whether a new transaction may succeed where one has failed with err.
func isPassing(err error) bool {
	return errors.Is(err, syscall.ECANCELED) || errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EIO)
}

func (c *Consumer) transactOnce(cursor *lockedCursor, work func(commands io.Writer) error) error {
	var commands *os.File
	if c.member != nil {
		commands = c.member.file
	} else {
		file, err := os.OpenFile(cursorPath(cursor.dir, name.TransactionPrefix+c.opts.Cursor), os.O_WRONLY, 0)
		if err != nil {
			return unusable(cursor.path(), err)
		}
		defer file.Close()
		commands = file
	}
	if _, err := fmt.Fprintln(commands, "begin", c.transaction); err != nil {
		return c.explain(err, "cannot begin a transaction for cursor "+cursor.path())
	}
	// The last close would abort it too, but only some time later.
	defer fmt.Fprintln(commands, "abort")
	return work(commands)
}

func (c *Consumer) send(deliveries []delivery) error {
	for _, d := range deliveries {
		if d.text.Size() == 0 {
			continue
		}
		err := c.sendOne(d)
		isRefused := errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EMSGSIZE)
		switch {
		case isRefused && d.isOutput:
			return &failure{c.explain(err, "the output is refused by "+d.log), noExit}
		case err != nil:
			return c.explain(err, "cannot append to "+d.log)
		}
	}
	return nil
}

// sendOne opens the log anew for each text, so that each may begin with a BOM and end without a newline.
func (c *Consumer) sendOne(d delivery) error {
	suffix := strings.TrimPrefix(filepath.Base(d.log), "log")
	file, err := os.OpenFile(filepath.Join(filepath.Dir(d.log), name.WithinPrefix+c.transaction+suffix), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom makes the copy use the large buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, io.NewSectionReader(d.text, 0, d.text.Size()), c.spool.buffer)
	return cmp.Or(err, file.Close())
}

// explain replaces the bare errno of a transaction's file with the cause that .errors gives. It returns nil for nil.
func (c *Consumer) explain(err error, what string) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	journal, _ := os.ReadFile(c.opts.Errors) // A bind mount of one topic has none.
	for _, line := range slices.Backward(strings.Split(string(journal), "\n")) {
		_, cause, found := strings.Cut(line, " "+unix.ErrnoName(errno)+": ")
		if found && strings.Contains(line, c.transaction) {
			return fault.New(errno, "%s: %s", what, strings.TrimPrefix(cause, "transaction "+c.transaction+": "))
		}
	}
	return fault.New(errno, "%s: %v; see the mount's .errors", what, errno)
}
