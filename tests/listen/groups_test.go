package listen

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "topicfs/tests/harness"
)

func TestGroupAndConsumeTakeTurnsWithOneCursor(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.WantOutput(`seq 2 >> $P/log; topicfs consume --cursor billing $MNT/t -- cat; seq 3 4 >> $P/log`, "1\n2\n")
	member := e.Member(t, "billing")
	WantText(t, "the member", Poll(t, member, 2), "3\n4\n")
	Check(t, member.CommitUncommittedOffsets(t.Context()))
	s.WantOutput(`cat $P/cursors/billing`, "4\n")
	s.Reload()
	s.WantFailure(`echo 5 >> $P/log; topicfs consume --cursor billing $MNT/t -- touch ran`, 1, "in a group of that name")
	s.WantFailure(`mkdir -p $MNT/other/0; topicfs consume --cursor billing $MNT/other -- touch ran`, 1, "in a group of that name")
	s.WantFailure(`echo 0 > $P/cursors/billing`, 1, "busy")
	s.WantFailure(`rm $P/cursors/billing`, 1, "busy")
	s.WantReported("has live members")

	s.Sh(`test ! -e ran; mkfifo go-on`)
	consume := s.Follow(`topicfs consume --follow --cursor billing $MNT/t -- sh -c 'cat; cat go-on' 2>&1`)
	const waiting = "topicfs: waiting for Kafka's clients to leave group billing\n"
	consume(waiting)
	member.Close()
	consume(waiting + "5\n")
	member = e.Member(t, "billing")
	Await(t, "the group to be put off", func() bool { return strings.Contains(ReadFile(t, s.Mnt+"/.errors"), "must wait") })
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 0, -1)
	if err := e.Admin(t).CommitAllOffsets(t.Context(), "billing", offsets); !errors.Is(err, kerr.UnknownMemberID) {
		t.Errorf("a commit beside consume gave %v", err)
	}
	s.Sh(`: > go-on`)
	Await(t, "consume to save its place", func() bool { return ReadFile(t, s.Path("cursors/billing")) == "5\n" })
	Await(t, "the group", func() bool { _, generation := member.GroupMetadata(); return generation > 0 })
	// The client tells of each long wait to join, and goes on trying.
	//nolint:staticcheck // with no context, it takes only what is there already
	member.PollFetches(nil).EachError(func(_ string, _ int32, err error) {
		if !errors.Is(err, kerr.CoordinatorLoadInProgress) {
			t.Error(err)
		}
	})
	s.Sh(`echo 6 >> $P/log`)
	WantText(t, "the member that waited", Poll(t, member, 1), "6\n")
}

func TestAnyGroupIDHasACursor(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`seq 20 >> $P/log`)
	long := strings.Repeat("long/", 100)
	cursors := map[string]string{
		"plain.name": "plain.name", "a/b c": "a%2Fb%20c", "..": "%2E%2E", "app.jsonl": "app%2Ejsonl", "é": "%C3%A9", "50%": "50%25", "%41": "%2541",
		"line\nbreak": "line%0Abreak", long + "1": "", long + "2": "",
	}
	want := map[string]int64{}
	for group := range cursors {
		var offsets kadm.Offsets
		want[group] = int64(len(want))
		offsets.Add(kadm.Offset{Topic: "t", At: want[group], LeaderEpoch: -1, Metadata: "note"})
		Check(t, e.Admin(t).CommitAllOffsets(t.Context(), group, offsets))
	}
	s.Unmount()
	s.Mount("--listen", "0")
	admin := s.FindListener().Admin(t)
	listed, err := admin.ListGroups(t.Context())
	Check(t, err)
	for group, cursor := range cursors {
		offsets, err := admin.FetchOffsets(t.Context(), group)
		Check(t, err)
		if got := offsets["t"][0]; got.At != want[group] || got.Metadata != "note" || !slices.Contains(listed.Groups(), group) {
			t.Errorf("group %q has %+v, and the groups are %q", group, got, listed.Groups())
		}
		if cursor != "" {
			s.WantOutput(`cat $P/@cursor=`+cursor+`..+1`, fmt.Sprintln(want[group]+1))
		}
	}
	s.WantOutput(`cd $P; for c in $(ls cursors); do cat @cursor=$c..+1.jsonl.follow; done | wc -l`, fmt.Sprintln(len(cursors)))
	deleted, err := admin.DeleteGroups(t.Context(), listed.Groups()...)
	Check(t, errors.Join(err, deleted.Error()))
	s.WantOutput(`ls $P/cursors`, "")
}

func TestRestartsCostAGroupNoRebalance(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	var assignments atomic.Int64
	member := e.Member(t, "g", kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assignments.Add(1) }))
	for _, restart := range []func(){func() {}, s.Reload, s.KillWorker} {
		restart()
		s.Sh(`echo x >> $P/log`)
		Poll(t, member, 1)
		Check(t, member.CommitUncommittedOffsets(t.Context()))
	}
	if got := assignments.Load(); got != 1 {
		t.Errorf("the member was given partitions %d times", got)
	}
	s.WantOutput(`cat $P/cursors/g`, "3\n")
}
