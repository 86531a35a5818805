package topics

import (
	"strconv"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// picky copies lines until it meets one that begins with "bad". It notes each run in the file runs.
const picky = ` -- sh -c 'echo >> runs; exec awk "/^bad/ { exit 3 } { print }"'`

func runsSoFar(s *Site) int { return strings.Count(ReadFile(s.T, s.Dir+"/runs"), "\n") }

func TestDeadLettersAreTheRecordsAsTheyWere(t *testing.T) {
	t.Parallel()
	s := staged(t)
	bad := []string{
		`"timestamp":1300000000,"key":"","value":"bad\nlines","headers":[{"key":"h","value":null},{"key":"h","value":""},`,
		`"timestamp":-1,"key_base64":"/wA=","value_base64":"YmFk/w==","headers":[`,
		`"timestamp":0,"key":null,"value":null,"headers":[`,
		`"timestamp":7,"key":"k","value":"","headers":[`,
	}
	want := ""
	for i, fields := range bad {
		AppendTo(t, s.Path("log.jsonl"), `{"offset":0,`+strings.TrimSuffix(fields, ",")+"]}\n"+`{"value":"good"}`+"\n")
		want += fields + `{"key":"topicfs.topic","value":"t"},{"key":"topicfs.partition","value":"0"},{"key":"topicfs.offset","value":"` + strconv.Itoa(2*i) +
			`"},{"key":"topicfs.cursor","value":"c"},{"key":"topicfs.error","value":"\"awk\" failed: exit status 3"},{"key":"topicfs.exit","value":"3"}]}` + "\n"
	}
	s.WantOutput(`stage --to "$OUT/log" --dead-letter "$DEAD" -- awk '!/good/ { exit 3 } { print }'; cat "$OUT/log"; cut -d, -f2- "$DEAD/0/log.jsonl"`,
		"good\ngood\ngood\ngood\n"+want)
}

func TestDeadLettersLeaveTheGoodOutputOnceAndInOrder(t *testing.T) {
	testenv.Slow(t, "it makes hundreds of runs")
	t.Parallel()
	for name, marks := range map[string]string{
		"the first":           `1s/^/bad/`,
		"the last":            `$s/^/bad/`,
		"the last three":      `38,$s/^/bad/`,
		"some":                `5~13s/^/bad/`,
		"twelve at the start": `1,12s/^/bad/`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := staged(t)
			s.Sh(`seq 40 | sed "$1" >> "$P/log"`, marks)
			s.WantOutput(`stage --dead-letter dead`+picky, s.Sh(`grep -v bad "$P/log"`))
			s.WantOutput(`cat "$DEAD/log" "$P/cursors/c"`, s.Sh(`grep bad "$P/log"`)+"40\n")
		})
	}
}

func TestNarrowingDownTakesFewRuns(t *testing.T) {
	testenv.Slow(t, "it moves many records")
	t.Parallel()
	s := staged(t)
	s.WantOutput(`seq 20000 | sed '7777s/^/bad/' >> "$P/log"; stage --to "$OUT/log" --dead-letter dead`+picky+`
		grep -v bad "$P/log" | cmp - "$OUT/log"; cat "$DEAD/log"`, "bad7777\n")
	if runs := runsSoFar(s); runs > 30 {
		t.Errorf("one bad record in 20,000 took %d runs", runs)
	}
}

func TestBrokenCommandStopsTheStageAndDrainsNothing(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`seq 20000 >> "$P/log"`)
	s.WantFailure(`stage --follow --dead-letter dead -- sh -c 'echo >> runs; exit 1'`, 1, "may be broken")
	if runs := runsSoFar(s); runs > 40 {
		t.Errorf("it took %d runs to give up", runs)
	}
	s.WantFailure(`stage --follow --dead-letter dead --retries 9 -- ./missing`, 1, "cannot run the command")
	s.WantFailure(`stage --max 1 --dead-letter dead -- sh -c ./missing`, 1, "may be broken")
	s.WantOutput(`cat "$DEAD/log" "$P/cursors/c"`, "0\n")

	const breaksAfterThreeRuns = ` -- sh -c 'echo >> runs; test $(wc -l < runs) -le 3 && cat'`
	s.WantFailure(`rm runs; stage --follow --max 5 --to "$OUT/log" --dead-letter dead`+breaksAfterThreeRuns, 1, "may be broken")
	s.WantOutput(`cat "$DEAD/log" "$P/cursors/c"; wc -l < "$OUT/log"`, "15\n15\n")
}

func TestOutageThatEndsMakesNoDeadLetters(t *testing.T) {
	testenv.Slow(t, "it makes many runs")
	t.Parallel()
	s := staged(t)
	s.WantOutput(`seq 8 >> "$P/log"; stage --to "$OUT/log" --dead-letter dead -- sh -c 'echo >> runs; test $(wc -l < runs) -gt 7 && cat'
		cat "$OUT/log" "$DEAD/log" | xargs`, "1 2 3 4 5 6 7 8\n")
}

func TestRetriesComeBeforeAnythingElse(t *testing.T) {
	testenv.Slow(t, "it waits through retries")
	t.Parallel()
	s := staged(t)
	const failsOnce = ` -- sh -c 'echo $TOPICFS_FROM-$TOPICFS_TO >> runs; cat; ! mkdir once 2> /dev/null'`
	s.WantOutput(`seq 2 >> "$P/log"; stage --retries 1 --dead-letter dead`+failsOnce+`; cat runs`, "1\n2\n0-2\n0-2\n")
	s.WantOutput(`rmdir once; echo 3 >> "$P/log"; stage --retries 1`+failsOnce, "3\n3\n")
	s.WantFailure(`rm runs; echo bad >> "$P/log"; stage --retries 1`+picky, 1, "stays at 3")
	WantText(t, "the runs", strconv.Itoa(runsSoFar(s)), "2")
}

func TestEachRecordsRetriesHaveTheirPauses(t *testing.T) {
	t.Parallel()
	s := staged(t)
	// The run fails for its first record, so the second has had no retry before its last two tries.
	s.WantOutput(`printf '%s\n' bad flaky good >> "$P/log"
		stage --max 1 --retries 1 --dead-letter dead -- sh -c 'read -r job; date +%s%3N >> $job; test $job = good'
		tail -2 flaky | awk 'NR == 2 { print ($1 - before >= 100) } { before = $1 }'`, "1\n")
}

func TestLoneBadRecordDoesNotBlockTheQueue(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.WantFailure(`echo bad1 >> "$P/log"; stage --dead-letter dead`+picky, 1, "may be broken")
	s.WantOutput(`mkdir "$MNT/t/1"; echo other >> "$MNT/t/1/log"; stage --dead-letter dead`+picky+`; cat "$DEAD/log"`, "other\nbad1\n")

	s.Sh(`echo bad2 >> "$P/log"`)
	printed := s.Follow(`stage --follow --max 1 --dead-letter dead -- sh -c 'read -r job; case $job in bad*) exit 1; esac; echo $job | tee -a done' 2> warnings`)
	Await(t, "the stage to wait", func() bool { return strings.Contains(s.Sh(`cat warnings || true`), "waiting for another record") })
	s.Sh(`echo good >> "$P/log"`)
	printed("good\n")
	s.Sh(`echo bad3 >> "$P/log"`)
	Await(t, "the dead letters", func() bool { return ReadFile(t, s.Mnt+"/dead/log") == "bad1\nbad2\nbad3\n" })
	s.WantOutput(`cat done`, "good\n")
}

func TestRecordWhoseOutputIsRefusedIsADeadLetter(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.WantOutput(`printf '%s\n' 'a	1' bare1 bare2 'b	2' 'c	3' >> "$P/log"; stage --to "$OUT/log.kv" --dead-letter dead -- sh -c 'head -c -1'
		cat "$OUT/log.kv" "$DEAD/log"; grep -c 'has no TAB' "$DEAD/log.jsonl"`, "a\t1\nb\t2\nc\t3\nbare1\nbare2\n2\n")
}

func TestDeadLetterThatIsRefusedStopsTheStage(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`echo cleanup.policy=compact > "$DEAD/config"; printf '%s\n' good bad later >> "$P/log"`)
	s.WantFailure(`stage --to "$OUT/log" --dead-letter dead`+picky, 1, "the record has no key")
	s.WantOutput(`cat "$OUT/log" "$P/cursors/c"`, "good\n1\n")
}

func TestDeadLettersAmongMarkersAndAbortedRecords(t *testing.T) {
	testenv.Slow(t, "it makes many runs")
	t.Parallel()
	s := staged(t)
	s.WantOutput(`mkdir "$OUT/0"; exec 3> "$OUT/0/cursors/transaction=w"; touch "$OUT/0/cursors/w"
		for line in bad1 1 bad2 bad3 2 bad4; do
			echo begin x >&3; seq -f bad%g 1000 >> "$P/log+x"; echo begin x >&3; echo $line >> "$P/log+x"; echo commit 0 0 >&3
		done
		stage --dead-letter dead`+picky+`; cat "$DEAD/log"; cmp "$P/end" "$P/cursors/c"`, "1\n2\nbad1\nbad2\nbad3\nbad4\n")
}
