package mount

import (
	"regexp"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestMetricsCountWhatHappened(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--max-bytes", "1GiB")
	s.KillWorker()
	s.Sh(`cd "$P"; echo a >> log; echo roll > ctl; echo 0 > cursors/old
		echo "{\"value\":\"b\",\"timestamp\":$(date -d '1 hour ago' +%s)000}" >> log.jsonl; echo c >> log
		echo 1 > cursors/slow; echo 3 > cursors/fast; cat log > /dev/null; sync log; echo delete-before 1 > ctl
		! echo bad >> log.jsonl; ! : > log; ! mkdir "$MNT/bad name"; printf '{' >> log.jsonl || true`)
	got := Series(t, ReadFile(t, s.Mnt+"/.metrics"))
	const p = `{topic="t",partition="0"`
	WantSeries(t, got, map[string]float64{
		"start_offset" + p + "}": 1, "end_offset" + p + "}": 3, "log_bytes" + p + "}": 2 * 69, "writes_failing" + p + "}": 0,
		"appended_records_total" + p + "}": 3, "appended_bytes_total" + p + "}": 3 * 69,
		"read_records_total" + p + "}": 3, "read_bytes_total" + p + "}": 6,
		"cursor_lag_records" + p + `,cursor="slow"}`: 2, "cursor_lag_records" + p + `,cursor="fast"}`: 0,
		"cursor_lag_seconds" + p + `,cursor="fast"}`: 0, "cursor_overtaken" + p + `,cursor="old"}`: 1,
		`refusals_total{topic="t",errno="EPERM"}`: 1, `refusals_total{topic="t",errno="EINVAL"}`: 2,
		`refusals_total{topic="t",errno="ENOSPC"}`: 0, `refusals_total{topic="",errno="EINVAL"}`: 1,
		`dropped_lines_total{topic="t"}`: 1, `cleaned_bytes_total{topic="t",by="deletion"}`: 69,
		"budget_limit_bytes": 1 << 30, "restarts_total": 1,
	})
	if lag := got["cursor_lag_seconds"+p+`,cursor="slow"}`]; lag < 3600 || lag > 3600+Patience.Seconds() {
		t.Errorf("a cursor an hour behind lags %v s", lag)
	}
	if got["sync_duration_seconds_count"] == 0 || got["budget_used_bytes"] == 0 {
		t.Errorf("no sync was timed, or no space is used: %v", got)
	}

	manual := ReadFile(t, testenv.Root(t)+"/docs/monitoring.md")
	names := map[string]bool{"replica_stale": true}
	for name := range got {
		name = regexp.MustCompile(`_(bucket|sum|count)\b.*|\{.*`).ReplaceAllString(name, "")
		names[name] = true
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("monitoring.md lacks %s", name)
		}
	}
	for _, used := range regexp.MustCompile(`topicfs_([a-z_]+)`).FindAllStringSubmatch(manual, -1) {
		if !names[used[1]] {
			t.Errorf("monitoring.md uses %s, which is no metric", used[0])
		}
	}
}

func TestUsersSeeOnlyTheirOwnMetricsAndErrors(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT"; mkdir -p open/0 closed/0; chmod 700 closed; chown 1001:2000 t/0/log; chmod 640 t/0/log; chmod 700 t/0/cursors`)
	as := func(user, script string) string { return s.Sh(`cd "$P"; setpriv `+user+` bash -c "$1"`, script) }
	const shown = `grep -o '\(topic\|cursor\)="[a-z]*"' "$MNT/.metrics" | sort -u | paste -s`
	for user, want := range map[string]string{Stranger: `topic="open"`, LogReader: "topic=\"open\"\ttopic=\"t\""} {
		WantText(t, "the metrics of "+user, as(user, shown), want+"\n")
	}

	const lines = `cut -d' ' -f3,4 "$MNT/.errors" | uniq -c | tr -s ' '`
	as(LogOwner, `echo bad >> log.jsonl; printf '{' >> log.jsonl; :`)
	as(Stranger, `for i in {1..300}; do stat @0; done 2> /dev/null; :`)
	WantText(t, "the owner's errors", as(LogOwner, lines), " 2 t/0/log.jsonl EINVAL:\n")
	WantText(t, "the reader's errors", as(LogReader, lines), "")
	s.KillWorker()
	WantText(t, "the stranger's errors", as(Stranger, lines), " 197 t/0/@0 EACCES:\n")
	s.WantOutput(lines, " 2 t/0/log.jsonl EINVAL:\n 197 t/0/@0 EACCES:\n 1 . EIO:\n")
	s.Sh(`for i in {1..4}; do
			setpriv ` + Stranger + ` bash -euc 'for i in {1..200}; do text=$(< "$MNT/.errors"); [[ $text && $text != *jsonl* ]]; done' & pids+=($!)
		done
		for i in {1..400}; do [[ $(< "$MNT/.errors") = *jsonl* ]]; done; for pid in "${pids[@]}"; do wait $pid; done`)
}

func TestCountsGoWithTheirPartition(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`! echo bad >> "$P/log.jsonl"; rmdir "$P"; mkdir "$P"`)
	s.KillWorker()
	s.WantOutput(`grep -c EINVAL "$MNT/.metrics" || true`, "0\n")
}
