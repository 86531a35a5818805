package topics

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

func TestNewTopicsJoinOnlyTheRoot(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd "$MNT"; mkdir -p u/0; echo first >> u/0/log`)
	file := Open(t, s.Mnt+"/@start", os.O_RDONLY)
	all, allInTail := s.Follow(`cat "$MNT/@start.follow"`), s.Follow(`tail -s 0.02 -n +1 -f "$MNT/@start"`)
	two := s.Follow(`cat "$MNT/t,u/@start.stamped.follow" > >(stdbuf -oL cut -f 2)`)
	wantAll, wantTwo := "first\n", "u/0:0\n"
	for round := 1; round <= 2; round++ {
		all(wantAll)
		allInTail(wantAll)
		two(wantTwo)
		s.Sh(`cd "$MNT"; mkdir -p a$1/0 t/$1; for p in u/0 a$1/0 t/$1; do echo $p >> $p/log; done`, fmt.Sprint(round))
		wantAll += fmt.Sprintf("u/0\na%[1]d/0\nt/%[1]d\n", round)
		wantTwo += fmt.Sprintf("u/0:%[1]d\nt/%[1]d:0\n", round)
		all(wantAll)
		allInTail(wantAll)
		two(wantTwo)
		WantText(t, "the open file", ReadRest(t, io.NewSectionReader(file, 0, 1000)), wantAll)
		s.Restart()
	}
	s.Sh(`echo last >> "$P/log"`)
	all(wantAll + "last\n")
	two(wantTwo + "t/0:0\n")
}

func TestTopicThatWasMadeJustBeforeACrashJoinsTheRoot(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	file := Open(t, s.Mnt+"/@start", os.O_RDONLY)
	s.Sh(`cd "$MNT"; mkdir -p u/0; echo unseen >> u/0/log`)
	s.Restart()
	WantText(t, "the open file", ReadRest(t, file), "unseen\n")
}

func TestSeveralTopicsAsTheManualShowsThem(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	grep, follow, _ := strings.Cut(s.DocBlocks("reading.md", "Several topics", 1)[0], "\n")
	s.Sh(`cd "$MNT"; mkdir -p {api,nginx}/0; echo 7f3a >> api/0/log; echo other >> api/0/log; echo GET 7f3a >> nginx/0/log`)
	s.WantOutput(`cd "$MNT"; (`+grep+"\n) | cut -f 2", "api/0:0\nnginx/0:0\n")
	follower := Open(t, s.Mnt+"/"+strings.Fields(follow)[1], os.O_RDONLY)
	s.Sh(`cd "$MNT"; echo other >> t/0/log; echo new >> nginx/0/log`)
	const stamp, want = "2026-12-25T10:00:00.123Z", "\tnginx/0:1\tnew\n"
	WantText(t, "the follower", ReadExactly(t, follower, len(stamp+want))[len(stamp):], want)
}

func TestReadsOfSeveralTopicsAreCounted(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`cd "$MNT"; seq 3 >> t/0/log; cat @start t,/@-1.raw > /dev/null; grep -F 'topic=""' .metrics | grep read_ | sed 's/{.*}//' | sort`,
		"topicfs_read_bytes_total 7\ntopicfs_read_records_total 3\n")
}

// removeTopicU deletes the records of u/0, and then the topic.
const removeTopicU = `cd "$MNT"; echo delete-before end > u/0/ctl; rmdir u/0 u`

func TestRootFollowsOnAfterATopicIsRemoved(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd "$MNT"; mkdir -p u/0; echo old >> u/0/log`)
	follower := s.Follow(`cat "$MNT/@start.follow"`)
	follower("old\n")
	s.Sh(removeTopicU + `; echo after >> t/0/log`)
	follower("old\nafter\n")
	s.KillWorker()
	s.Sh(`cd "$MNT"; mkdir -p u/0; echo new >> u/0/log`)
	follower("old\nafter\nnew\n")
}

func TestRemovedTopicIsNotLeftOutInSilence(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd "$MNT"; mkdir -p u/0; echo gone >> u/0/log; echo kept >> t/0/log`)
	unread, named := Open(t, s.Mnt+"/@start", os.O_RDONLY), Open(t, s.Mnt+"/t,u/@end.follow", os.O_RDONLY)
	waiting := make(chan error, 1)
	go func() {
		_, err := named.Read(make([]byte, 100))
		waiting <- err
	}()
	s.Sh(removeTopicU)
	Await(t, "the follower's end", func() bool { return len(waiting) > 0 })
	WantErrno(t, "a follower that named the topic", <-waiting, syscall.ESTALE)
	s.WantReported("topic u was removed")
	for range 2 {
		_, err := io.ReadAll(unread)
		WantErrno(t, "a file that has its records", err, syscall.ESTALE)
		s.KillWorker()
	}
	WantFile(t, s.Mnt+"/@start", "kept\n")
	s.WantFailure(`cat "$MNT/t,u/@start"`, 1, "No such file")
}

func TestSeveralTopicsNeedTheRightToEveryLog(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT"; mkdir -p u/0 v/0; echo u >> u/0/log`)
	ofAll := []string{"cat $MNT/@start", "stat $MNT/@-1.jsonl", "cat $MNT/@start..end.follow", "cat $MNT/t,u/@start"}
	s.WantAllowed(Stranger, ofAll...)
	for _, closed := range []string{"u", "u/0", "u/0/log"} {
		s.Sh(`chmod o-rx "$MNT/$1"`, closed)
		s.WantDenied(Stranger, ofAll...)
		s.WantAllowed(Stranger, "cat $MNT/t,v/@start")
		s.Sh(`chmod o+rX "$MNT/$1"`, closed)
	}
	s.WantAllowed(Stranger, `grep -q "EACCES.*u/0/log" $MNT/.errors`)

	// As in /var/log, each service owns its log, and one group reads them all.
	s.Sh(`cd "$MNT"; chown 1001:2000 t/0/log; chown 1004:2000 [uv]/0/log; chmod 640 ?/0/log`)
	s.WantAllowed(LogReader, ofAll...)
	s.WantDenied(LogOwner, ofAll...)

	// One user's open file lets no other in, and is not opened anew once the right has gone.
	s.WantFailure(`exec 3< "$MNT/@start"; setpriv `+Stranger+` cat /dev/fd/3`, 1, "Permission denied")
	s.Sh(`cd "$MNT"; chown 1001 ?/0/log`)
	s.WantDenied(LogOwner, `exec 3< $MNT/@start; chmod 0 log; cat /dev/fd/3`)
}

// A root that others may enter but not list hides the topics' names, which the merge and its refusals would tell.
func TestAllTopicsNeedTheRightToListTheRoot(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT"; mkdir -p hidden/0; chmod o-r .`)
	ofAll := []string{"cat $MNT/@start.stamped", "stat $MNT/@-1.jsonl", "cat $MNT/@start..end.follow"}
	s.WantDenied(Stranger, ofAll...)
	s.Sh(`chmod o-rx "$MNT/hidden"`)
	s.WantDenied(Stranger, ofAll...)
	s.WantAllowed(Stranger, "cat $MNT/t,/@start", `grep -q "EACCES.*list" $MNT/.errors`, `test -z "$(grep hidden $MNT/.errors)"`)
}

func TestFollowerLearnsOfNoNewTopicOnceTheRootIsClosed(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	follower := s.Follow(`setpriv ` + Stranger + ` cat "$MNT/@start.follow" &> >(sed -u 's/.*: //')`)
	follower("secret\n")
	s.Sh(`cd "$MNT"; chmod o-r .; echo known >> t/0/log; mkdir -p hidden/0; echo new >> hidden/0/log`)
	follower("secret\nknown\nPermission denied\n")
}

func TestFollowerEndsAtANewTopicThatItMayNotRead(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	follower := s.Follow(`setpriv ` + LogReader + ` cat "$MNT/@start.follow" &> >(sed -u 's/.*: //')`)
	follower("secret\n")
	s.KillWorker()
	const add = `cd "$MNT"; mkdir -p $1/0; chown 1001:$2 $1/0/log; chmod 640 $1/0/log; echo $1 >> $1/0/log`
	s.Sh(add, "shared", "2000")
	follower("secret\nshared\n")
	s.Sh(add, "private", "1001")
	follower("secret\nshared\nPermission denied\n")
	s.WantReported("private/0/log")
}

// The saved sizes of stamped and jsonl count the letters of the topic's name.
func TestSeveralTopicsHaveExactSizesAfterARenaming(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`seq 5000 >> "$P/log"; echo roll > "$P/ctl"; cat "$MNT"/@start.{stamped,jsonl} > /dev/null`)
	s.Unmount()
	s.Sh(`cd "$DATA"; mv t-0 longer-0; mv t.topic longer.topic`)
	s.Mount("--read-only")
	s.WantOutput(`cd "$MNT"; tail -n 1 @start.stamped | cut -f 2,3; tail -n 1 @start.jsonl | cut -d , -f 1,3`,
		"longer/0:4999\t5000\n"+`{"topic":"longer","offset":4999`+"\n")
}
