package txn_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

const cursor = "stage"

// begin begins a direct transaction for a cursor of the rig's partition, and appends a line to that partition.
func begin(r *Rig, line string) *txn.Direct {
	r.T.Helper()
	if _, err := r.Partition.Cursor(cursor); err != nil {
		Must(r.T, r.Partition.SetCursor(cursor, r.Partition.Start()))
	}
	direct, err := r.Store.Transactions().Begin(r.Partition, cursor)
	Must(r.T, err)
	Must(r.T, appendLine(direct.Writer(r.Partition), line))
	return direct
}

func appendLine(w partition.Writer, line string) error {
	_, _, err := w.AppendLines([]byte(line + "\n"))
	return err
}

func wantText(r *Rig, want string) {
	r.T.Helper()
	r.WantText(0, record.NoEnd, want)
}

func version(r *Rig) string { return string(r.ReadFile(filepath.Join(r.Dir, datadir.VersionFile))) }

func newClient(r *Rig) txn.Claim {
	r.T.Helper()
	producer, err := r.Store.Transactions().Init("client", time.Minute, nil)
	Must(r.T, err)
	return txn.Claim{Name: "client", Producer: producer}
}

// produce sends the first batch of an epoch.
func produce(r *Rig, who txn.Claim, joining txn.Joining, value string) error {
	admitted, err := r.Store.Transactions().Admit(who, joining, r.Partition)
	if err != nil {
		return err
	}
	b := record.Batch(wiretest.Batch{Transactional: true, Records: []record.Record{{Value: []byte(value)}}}.Encode())
	b.SetProducer(who.Producer, 0)
	return ErrorOf(r.Partition.Within(admitted).Produce(r.T.Context(), b))
}

var commit = txn.Ending{Commits: true, Bumps: true}

func TestPlainAppendsShowWhenTheTransactionEnds(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	direct := begin(r, "within")
	Must(t, appendLine(r.Partition.Writer, "plain"))
	wantText(r, "")
	WantEqual(t, "who holds it back", r.Store.Transactions().OpenIn(r.Partition)[0].Name, "events/0/cursors/stage")
	Must(t, direct.Commit(0, 0))
	r.NowAndAfterRestarts(func() { wantText(r, "within\nplain\n") })
}

func TestAnAbandonedTransactionIsAborted(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	direct := begin(r, "first")
	Must(t, appendLine(r.Partition.Writer, "plain"))
	for waited := time.Duration(0); waited < txn.MaxTimeout; waited += txn.DirectPatience / 2 {
		Must(t, appendLine(direct.Writer(r.Partition), "more"))
		r.Clock.Advance(txn.DirectPatience / 2)
	}
	r.WantReport("aborted at its time-out")
	WantError(t, appendLine(direct.Writer(r.Partition), "late"), txn.ErrAborted)
	WantError(t, direct.Commit(0, 0), txn.ErrAborted)
	begin(r, "idle")
	r.Clock.Advance(txn.DirectPatience)
	wantText(r, "plain\n")
	r.WantBounds(0, r.Partition.LogEnd())
}

func TestANewerHolderFencesTheOlder(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	older := begin(r, "older")
	Must(t, begin(r, "newer").Commit(0, 0))
	WantError(t, older.Commit(0, 0), txn.ErrAborted)

	zombie := newClient(r)
	Must(t, produce(r, zombie, txn.MayJoin, "zombie"))
	client := newClient(r)
	WantError(t, produce(r, zombie, txn.MayJoin, "zombie"), txn.ErrFenced)
	WantError(t, ErrorOf(r.Store.Transactions().Init(zombie.Name, time.Minute, &zombie.Producer)), txn.ErrFenced)
	for _, how := range []txn.Ending{commit, {Bumps: true}, {}} {
		WantError(t, ErrorOf(r.Store.Transactions().End(zombie, how)), txn.ErrFenced)
	}
	Must(t, produce(r, client, txn.MayJoin, "client"))
	Must(t, ErrorOf(r.Store.Transactions().End(client, commit)))
	wantText(r, "newer\nclient\n")
}

func TestALateRequestCannotDecideTheNextTransaction(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	c := r.Store.Transactions()
	first := newClient(r)
	WantError(t, produce(r, first, txn.MustHaveJoined, "stray"), txn.ErrWrongState)
	Must(t, produce(r, first, txn.MayJoin, "first"))
	next, err := c.End(first, commit)
	Must(t, err)
	again, err := c.End(first, commit)
	Must(t, err)
	WantEqual(t, "the answer to a repeat", again, next)
	second := txn.Claim{Name: first.Name, Producer: next}
	Must(t, produce(r, second, txn.MayJoin, "second"))
	WantError(t, ErrorOf(c.End(first, commit)), txn.ErrFenced)
	Must(t, ErrorOf(c.End(second, txn.Ending{Bumps: true})))
	wantText(r, "first\n")
}

func TestACommitIsRefusedIfItsCursorHasMoved(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(2)
	direct := begin(r, "out")
	Must(t, r.Partition.SetCursor(cursor, 1))
	WantError(t, direct.Commit(0, 2), txn.ErrCursorMoved)
	WantError(t, begin(r, "out").Commit(1, 100), syscall.ERANGE)
	wantText(r, Numbered(0, 2))
	r.WantCursor(cursor, 1)
}

func TestACursorThatWasMovedAfterACommitStaysThere(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(2)
	Must(t, begin(r, "out").Commit(0, 2))
	Must(t, r.Partition.SetCursor(cursor, 1))
	r.NowAndAfterRestarts(func() { r.WantCursor(cursor, 1) })
}

func TestACopyOfAnOpenTransactionIsNotTheCoordinatorsToEnd(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	direct := begin(r, "within")
	var batches []byte
	for _, b := range r.StoredBatches(r.PartitionDir()) {
		batches = append(batches, b...)
	}
	copied := r.AddPartition(r.Topic, 1)
	_, _, err := copied.AppendCopy(batches)
	Must(t, err)
	Must(t, direct.Commit(0, 0))
	r.Kill()
	r.Start()
	r.Clock.Advance(txn.MaxTimeout)
	copied, err = r.Topic.Partition(t.Context(), 1)
	Must(t, err)
	WantError(t, appendLine(copied.Writer, "plain"), syscall.EBUSY)
	_, _, err = copied.AppendCopy(r.Batches(0))
	Must(t, err)
	r.Partition = copied
	wantText(r, "within\n")
}

func TestAbortingInOnePartitionAbortsInAll(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	other := r.AddPartition(r.Topic, 1)
	direct := begin(r, "here")
	Must(t, appendLine(direct.Writer(other), "there"))
	Must(t, r.Store.Transactions().AbortIn(other))
	WantError(t, direct.Commit(0, 0), txn.ErrAborted)
	r.WantBounds(0, 2)
	wantText(r, "")
}

// The second transaction has the producer id and the first offset of the first.
func TestARemovedPartitionsCommitIsNotTakenForItsSuccessors(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	Must(t, begin(r, "committed").Commit(0, 0))
	Must(t, r.Topic.DropPartition(0))
	r.Partition = r.AddPartition(r.Topic, 0)
	begin(r, "never committed")
	r.Kill()
	r.Start()
	r.WantBounds(0, 2)
	wantText(r, "")
}

func TestTheFormatVersionIsRaisedOnlyWhileCommitsMayBeUnfinished(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	r.Stop()
	_, err := os.Stat(filepath.Join(r.Dir, datadir.TransactionsFile))
	WantError(t, err, os.ErrNotExist)
	r.Start()
	Must(t, begin(r, "committed").Commit(0, 1))
	r.Kill()
	WantEqual(t, "the version after a crash", version(r), "2\n")
	r.Start()
	Must(t, produce(r, newClient(r), txn.MayJoin, "open"))
	Must(t, appendLine(r.Partition.Writer, "plain"))
	r.Stop()
	WantEqual(t, "the version after a stop", version(r), "1\n")
	r.StartWith(engine.Options{ReadOnly: true})
	wantText(r, Numbered(0, 1)+"committed\nplain\n")
}

func TestAnEpochThatRunsOutGivesANewProducerAndTheLogStaysBounded(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	who := newClient(r)
	first := who.Producer
	for who.Producer.ID == first.ID {
		var err error
		who.Producer, err = r.Store.Transactions().End(who, txn.Ending{Bumps: true})
		Must(t, err)
		WantEqual(t, "the epoch is valid", who.Producer.Epoch >= 0, true)
	}
	WantEqual(t, "the log is bounded", len(r.ReadFile(filepath.Join(r.Dir, datadir.TransactionsFile))) < 2<<20, true)
	Must(t, produce(r, who, txn.MayJoin, "new"))
	Must(t, ErrorOf(r.Store.Transactions().End(who, commit)))
	wantText(r, "new\n")
}

// Stages move a record from partition to partition, so every snapshot must have as many in each as its cursor says.
func TestSnapshotsHaveEachTransactionWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(5000)
	outputs := []*partition.Partition{r.AddPartition(r.Topic, 1), r.AddPartition(r.Topic, 2)}
	var done atomic.Bool
	var stages errgroup.Group
	for _, name := range []string{"a", "b"} {
		Must(t, r.Partition.SetCursor(name, 0))
		stages.Go(func() error {
			for offset := int64(0); offset < 5000 && !done.Load(); offset++ {
				direct, err := r.Store.Transactions().Begin(r.Partition, name)
				for _, p := range outputs {
					if err == nil {
						err = appendLine(direct.Writer(p), name)
					}
				}
				if err == nil {
					err = direct.Commit(offset, offset+1)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	for i := range 20 {
		snapshot := &Rig{T: t, Dir: filepath.Join(r.Root, fmt.Sprint(i)), Clock: r.Clock}
		Must(t, r.Store.Snapshot(t.Context(), snapshot.Dir))
		snapshot.StartWith(engine.Options{ReadOnly: true})
		cursors := snapshot.Partition.AllCursors()
		for _, p := range outputs {
			var err error
			snapshot.Partition, err = snapshot.Topic.Partition(t.Context(), p.Number())
			Must(t, err)
			snapshot.WantBounds(0, snapshot.Partition.LogEnd())
			text, err := snapshot.Text(0, record.NoEnd)
			Must(t, err)
			for name, cursor := range cursors {
				WantEqual(t, "records of stage "+name, int64(strings.Count(text, name)), cursor.Offset)
			}
		}
	}
	done.Store(true)
	Must(t, stages.Wait())
}
