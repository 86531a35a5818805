package cluster

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/engine/txn"
	"topicfs/internal/data/record"
)

func TestTransactionsShareAnEpochWhileAllGoesWell(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"2.5": kversion.V2_5_0(), "3.9": kversion.V3_9_0(), "latest": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			h := newStage(t, kfake.MaxVersions(versions))
			open := h.begin("A\n")
			h.want(0)
			check(t, open.Commit(t.Context(), 0, 1))
			inits := h.count(kmsg.InitProducerID)
			h.commit("B\n", 1, 2)
			h.commit("", 2, 3)
			h.want(3, "A", "B")
			if more := h.count(kmsg.InitProducerID) - inits; more > 0 {
				t.Errorf("took %d more epochs", more)
			}
		})
	}
}

func TestTransactionRefusesBrokersThatCannotKeepItsPromise(t *testing.T) {
	h := newStage(t, kfake.MaxVersions(kversion.V2_4_0()))
	_, err := h.in.Begin(t.Context(), "stage")
	h.wantError(err, syscall.ENOTSUP, "2.5")
}

func TestOpenFilesShowATransactionOnceItHasEnded(t *testing.T) {
	h := newStage(t)
	log, err := h.out.Records(t.Context())
	check(t, err)
	wantEnd := func(end int64) {
		t.Helper()
		check(t, h.c.AwaitWritten(t.Context(), "out"))
		if log.End() != end {
			t.Fatalf("readers stop at %d, want %d", log.End(), end)
		}
	}
	for i := range int64(3) {
		open := h.begin("A\n")
		wantEnd(3 * i)
		h.plan(cut{key: kmsg.Fetch}) // The fetch under way brings the plain line, and the one that brings the marker is lost.
		h.write(h.out.plainAppender(), "plain\n")
		wantEnd(3 * i)
		if i == 1 {
			open.Abort()
		} else {
			check(t, open.Commit(t.Context(), 0, 0))
		}
		wantEnd(3*i + 3)
	}
	h.want(0, "A", "plain", "plain", "A", "plain")
}

func TestCommitComparesTheCursor(t *testing.T) {
	h := newStage(t)
	h.another().commit("A\n", 0, 1)
	h.wantError(h.begin("again\n").Commit(t.Context(), 0, 1), txn.ErrCursorMoved, "is at 1, not at 0")
	h.wantError(h.begin("far\n").Commit(t.Context(), 1, 4), syscall.ERANGE, "the end is 3")
	h.wantError(h.begin("back\n").Commit(t.Context(), 1, 0), syscall.ERANGE, "from 1 to 0")
	h.commit("B\n", 1, 2)
	h.want(2, "A", "B")
	check(t, h.in.RemoveCursor("stage"))
	h.wantError(h.begin("gone\n").Commit(t.Context(), 2, 3), syscall.ENOENT, "no cursor")
	h.commit("", 1, 1)
	h.want(1, "A", "B")
}

func TestNewerTransactionFencesAZombieAndIsSafeFromIt(t *testing.T) {
	for name, wake := range map[string]func(host, *transaction) error{
		"append": func(h host, zombie *transaction) error {
			_, _, err := zombie.Sink(h.out).AppendLines([]byte("more\n"))
			return err
		},
		"commit": func(h host, zombie *transaction) error { return zombie.Commit(h.Context(), 0, 1) },
		"abort": func(h host, zombie *transaction) error {
			zombie.Abort()
			return zombie.Commit(h.Context(), 0, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newStage(t)
			zombie := h.begin("zombie\n")
			newer := h.another().begin("A\n")
			h.wantError(wake(h, zombie.(*transaction)), txn.ErrAborted, "aborted")
			check(t, newer.Commit(t.Context(), 0, 1))
			h.want(1, "A")
		})
	}
}

func TestHostTakesANewEpochWhenThePartitionComesBack(t *testing.T) {
	h := newStage(t)
	h.commit("A\n", 0, 1)
	h.another().commit("B\n", 1, 2)
	h.commit("C\n", 2, 3)
	h.want(3, "A", "B", "C")
}

var transactionRequests = []kmsg.Key{
	kmsg.FindCoordinator, kmsg.InitProducerID, kmsg.AddOffsetsToTxn, kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.OffsetFetch, kmsg.TxnOffsetCommit, kmsg.EndTxn,
}

func TestLostAnswerRepeatsNothing(t *testing.T) {
	h := newStage(t)
	var want []string
	for _, key := range transactionRequests {
		other := h.another()
		other.plan(cut{key: key})
		other.commit(key.Name()+"\n", 0, 0)
		want = append(want, key.Name())
		if other.cut != nil {
			t.Errorf("no %s was sent", key.Name())
		}
	}
	h.want(0, want...)
}

func TestLateRequestDoesNotActOnTheNextTransaction(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			h := newStage(t)
			late := make(chan func() error, 1)
			h.plan(cut{key: key, withheld: late})
			h.commit("A\n", 0, 1)
			next := h.begin("B\n").(*transaction)
			check(t, next.prepare(t.Context(), 1, 2))
			check(t, (<-late)())
			h.wantValues(h.out, "A")
			check(t, next.holder.commit())
			check(t, next.holder.commit())
			h.want(2, "A", "B")
		})
	}
}

func TestCommitThatIsFencedAfterALostAnswerHasAnUnknownOutcome(t *testing.T) {
	h := newStage(t)
	other := h.another()
	open := h.begin("A\n")
	h.plan(cut{key: kmsg.EndTxn, meanwhile: func() {
		if _, err := other.in.Begin(t.Context(), "stage"); err != nil {
			t.Error(err)
		}
	}})
	h.wantError(open.Commit(t.Context(), 0, 1), txn.ErrUnfinished, "unknown")
	open.Abort()
	h.want(1, "A")
}

func TestNextHostGoesOnFromADeadOnesHalfCommit(t *testing.T) {
	h := newStage(t)
	check(t, h.begin("dead\n").(*transaction).prepare(t.Context(), 0, 1))
	h.stop()
	opts := Options{}
	opts.Timeout = 200 * time.Millisecond
	next := newHost(t, h.kafka, opts)
	next.want(0)
	asked := next.count(kmsg.OffsetFetch)
	next.want(0)
	if more := next.count(kmsg.OffsetFetch) - asked; more > 2 {
		t.Errorf("waited again, with %d requests", more)
	}
	next.commit("A\n", 0, 1)
	next.want(1, "A")
}

func TestCursorWaitsForATransactionThatIsAboutToMoveIt(t *testing.T) {
	h := newStage(t)
	other := h.another()
	open := h.begin("A\n").(*transaction)
	check(t, open.prepare(t.Context(), 0, 1))
	committed := make(chan error)
	go func() {
		for other.count(kmsg.OffsetFetch) < 3 && sleep(t.Context(), time.Millisecond) == nil {
		}
		committed <- open.holder.commit()
	}()
	found, err := other.in.Cursor("stage")
	if err != nil || found.Offset != 1 {
		t.Fatalf("the cursor is at %d: %v", found.Offset, err)
	}
	check(t, <-committed)
}

func TestTransactionGoesOnThroughNewLeadersAndCoordinators(t *testing.T) {
	h := newStage(t)
	for i := range int64(2) {
		open := h.begin("before\n")
		h.kafka.RehashCoordinators()
		check(t, h.kafka.MoveTopicPartition("out", 0, (h.kafka.LeaderFor("out", 0)+1)%3))
		h.write(open.Sink(h.out), "after\n")
		check(t, open.Commit(t.Context(), i, i+1))
	}
	h.want(2, "before", "after", "before", "after")
}

func TestRefusedRecordLeavesTheTransactionOpen(t *testing.T) {
	h := newStage(t)
	open := h.begin("A\n")
	_, err := open.Sink(h.out).Append(record.Record{Value: []byte(strings.Repeat("x", 2<<20))})
	h.wantError(err, syscall.EMSGSIZE, "")
	h.write(open.Sink(h.out), "B\n")
	check(t, open.Commit(t.Context(), 0, 1))
	h.want(1, "A", "B")
}

func TestFailedAppendAbortsTheTransaction(t *testing.T) {
	h := newStage(t)
	open := h.begin("A\n")
	h.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed})
	_, _, err := open.Sink(h.out).AppendLines([]byte("B\n"))
	h.wantError(err, syscall.EACCES, "TOPIC_AUTHORIZATION_FAILED")
	h.wantError(open.Commit(t.Context(), 0, 1), txn.ErrAborted, "TOPIC_AUTHORIZATION_FAILED")
	h.write(h.out.plainAppender(), "plain\n")
	h.want(0, "plain")
}

func TestRefusalsOfATransactionSayWhatToChange(t *testing.T) {
	h := newStage(t)
	h.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.TransactionalIDAuthorizationFailed})
	_, err := h.in.Begin(t.Context(), "my%20app")
	h.wantError(err, syscall.EACCES, `Write on the transactional id "topicfs/my app/in/0"`)

	var opts Options
	opts.TransactionTimeout = time.Hour
	_, err = newHost(t, h.kafka, opts).in.Begin(t.Context(), "stage")
	h.wantError(err, kerr.InvalidTransactionTimeout, "transaction.timeout.ms")
}

func TestTransactionIsAbortedAtItsTimeout(t *testing.T) {
	h := newStage(t)
	var opts Options
	opts.TransactionTimeout = 500 * time.Millisecond
	open := newHost(t, h.kafka, opts).begin("slow\n")
	log, err := h.out.Records(t.Context())
	check(t, err)
	for log.End() == 0 {
		check(t, sleep(t.Context(), time.Millisecond))
	}
	h.wantError(open.Commit(t.Context(), 0, 1), txn.ErrAborted, "raise transaction.timeout.ms")
	h.want(0)
}

func TestTransactionGetsMoreTimeAfterATimeout(t *testing.T) {
	h := newStage(t)
	slow := h.begin("slow\n").(*transaction)
	slow.began = slow.began.Add(-defaultTransactionTimeout)
	h.another().begin("") // This fences it, as the broker would.
	h.wantError(slow.Commit(t.Context(), 0, 1), txn.ErrAborted, "took more than 1m")
	asked := make(chan int32, 1)
	h.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Observe: true, Count: 2, When: func(r kmsg.Request) bool {
		asked <- r.(*kmsg.InitProducerIDRequest).TransactionTimeoutMillis
		return true
	}})
	for _, want := range []time.Duration{txn.MaxTimeout, defaultTransactionTimeout} {
		h.begin("")
		if got := <-asked; int64(got) != want.Milliseconds() {
			t.Errorf("the time-out is %d ms, want %v", got, want)
		}
	}
}

func TestOnlyTheMemberWithThePartitionMovesItsCursor(t *testing.T) {
	h := newStage(t)
	outsider := h.begin("outsider\n")
	owner := h.join("owner")
	h.wantError(outsider.Commit(t.Context(), 0, 1), syscall.EBUSY, "live members")

	owner.Hold(0)
	open, err := owner.Begin(t.Context(), 0)
	check(t, err)
	h.write(open.Sink(h.out), "A\n")
	other := h.another()
	_, err = other.in.Begin(t.Context(), "stage")
	h.wantError(err, syscall.EBUSY, "live members")
	_, err = other.join("idle").Begin(t.Context(), 0)
	h.wantError(err, syscall.EBUSY, "another member")
	check(t, open.Commit(t.Context(), 0, 1))
	h.want(1, "A")
}

func TestMemberThatWasReplacedUnawaresCommitsNothing(t *testing.T) {
	h := newStage(t)
	zombie := h.join("same")
	zombie.Hold(0)
	open, err := zombie.Begin(t.Context(), 0)
	check(t, err)
	h.write(open.Sink(h.out), "zombie\n")
	h.another().join("same")
	if err := open.Commit(t.Context(), 0, 1); err == nil || errors.Is(err, txn.ErrUnfinished) {
		t.Errorf("the commit gives %v", err)
	}
	h.write(h.out.plainAppender(), "plain\n")
	h.want(0, "plain")
}
