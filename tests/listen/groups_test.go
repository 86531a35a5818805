package tests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func (a endpoint) member(t testing.TB, group string, opts ...kgo.Opt) *kgo.Client {
	return a.client(t, append([]kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(50 * time.Millisecond),
		kgo.FetchMaxWait(100 * time.Millisecond), kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, opts...)...)
}

func TestGroupAndConsumeTakeTurnsWithOneCursor(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	s.wantOutput(`seq 2 >> $P/log; topicfs consume --cursor billing $MNT/t -- cat; seq 3 4 >> $P/log`, "1\n2\n")
	member := e.member(t, "billing")
	wantText(t, "the member", poll(t, member, 2), "3\n4\n")
	check(t, member.CommitUncommittedOffsets(t.Context()))
	s.wantOutput(`cat $P/cursors/billing`, "4\n")
	s.reload()
	s.wantFailure(`echo 5 >> $P/log; topicfs consume --cursor billing $MNT/t -- touch ran`, 1, "in a group of that name")
	s.wantFailure(`mkdir -p $MNT/other/0; topicfs consume --cursor billing $MNT/other -- touch ran`, 1, "in a group of that name")
	s.wantFailure(`echo 0 > $P/cursors/billing`, 1, "busy")
	s.wantFailure(`rm $P/cursors/billing`, 1, "busy")
	s.wantReported("has live members")

	s.sh(`test ! -e ran; mkfifo go-on`)
	consume := s.follow(`topicfs consume --follow --cursor billing $MNT/t -- sh -c 'cat; cat go-on' 2>&1`)
	const waiting = "topicfs: waiting for Kafka's clients to leave group billing\n"
	consume(waiting)
	member.Close()
	consume(waiting + "5\n")
	member = e.member(t, "billing")
	await(t, "the group to be put off", func() bool { return strings.Contains(readFile(t, s.mnt+"/.errors"), "must wait") })
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 0, -1)
	if err := e.admin(t).CommitAllOffsets(t.Context(), "billing", offsets); !errors.Is(err, kerr.UnknownMemberID) {
		t.Errorf("a commit beside consume gave %v", err)
	}
	s.sh(`: > go-on`)
	await(t, "consume to save its place", func() bool { return readFile(t, s.path("cursors/billing")) == "5\n" })
	await(t, "the group", func() bool { _, generation := member.GroupMetadata(); return generation > 0 })
	// The client tells of each long wait to join, and goes on trying.
	//nolint:staticcheck // with no context, it takes only what is there already
	member.PollFetches(nil).EachError(func(_ string, _ int32, err error) {
		if !errors.Is(err, kerr.CoordinatorLoadInProgress) {
			t.Error(err)
		}
	})
	s.sh(`echo 6 >> $P/log`)
	wantText(t, "the member that waited", poll(t, member, 1), "6\n")
}

func TestAnyGroupIDHasACursor(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	s.sh(`seq 20 >> $P/log`)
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
		check(t, e.admin(t).CommitAllOffsets(t.Context(), group, offsets))
	}
	s.unmount()
	s.mount("--listen", "0")
	admin := s.findListener().admin(t)
	listed, err := admin.ListGroups(t.Context())
	check(t, err)
	for group, cursor := range cursors {
		offsets, err := admin.FetchOffsets(t.Context(), group)
		check(t, err)
		if got := offsets["t"][0]; got.At != want[group] || got.Metadata != "note" || !slices.Contains(listed.Groups(), group) {
			t.Errorf("group %q has %+v, and the groups are %q", group, got, listed.Groups())
		}
		if cursor != "" {
			s.wantOutput(`cat $P/@cursor=`+cursor+`..+1`, fmt.Sprintln(want[group]+1))
		}
	}
	s.wantOutput(`cd $P; for c in $(ls cursors); do cat @cursor=$c..+1.jsonl.follow; done | wc -l`, fmt.Sprintln(len(cursors)))
	deleted, err := admin.DeleteGroups(t.Context(), listed.Groups()...)
	check(t, errors.Join(err, deleted.Error()))
	s.wantOutput(`ls $P/cursors`, "")
}

func TestRestartsCostAGroupNoRebalance(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	var assignments atomic.Int64
	member := e.member(t, "g", kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assignments.Add(1) }))
	for _, restart := range []func(){func() {}, s.reload, s.killWorker} {
		restart()
		s.sh(`echo x >> $P/log`)
		poll(t, member, 1)
		check(t, member.CommitUncommittedOffsets(t.Context()))
	}
	if got := assignments.Load(); got != 1 {
		t.Errorf("the member was given partitions %d times", got)
	}
	s.wantOutput(`cat $P/cursors/g`, "3\n")
}
