package tests

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"topicfs/internal/testenv"
)

// series lints a page of metrics, and returns its values.
func series(t *testing.T, page string) map[string]float64 {
	t.Helper()
	problems, err := promlint.New(strings.NewReader(page)).Lint()
	if check(t, err); len(problems) > 0 {
		t.Errorf("the linter found %v", problems)
	}
	values := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^topicfs_(\S+) (\S+)$`).FindAllStringSubmatch(page, -1) {
		values[match[1]], err = strconv.ParseFloat(match[2], 64)
		check(t, err)
	}
	return values
}

func wantSeries(t *testing.T, got, want map[string]float64) {
	t.Helper()
	for name, value := range want {
		if have, ok := got[name]; !ok || have != value {
			t.Errorf("%s is %v (there: %t), want %v", name, have, ok, value)
		}
	}
}

func TestMetricsCountWhatHappened(t *testing.T) {
	t.Parallel()
	s := mounted(t, "--max-bytes", "1GiB")
	s.killWorker()
	s.sh(`cd "$P"; echo a >> log; echo roll > ctl; echo 0 > cursors/old
		echo "{\"value\":\"b\",\"timestamp\":$(date -d '1 hour ago' +%s)000}" >> log.jsonl; echo c >> log
		echo 1 > cursors/slow; echo 3 > cursors/fast; cat log > /dev/null; sync log; echo delete-before 1 > ctl
		! echo bad >> log.jsonl; ! : > log; ! mkdir "$MNT/bad name"; printf '{' >> log.jsonl || true`)
	got := series(t, readFile(t, s.mnt+"/.metrics"))
	const p = `{topic="t",partition="0"`
	wantSeries(t, got, map[string]float64{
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
	if lag := got["cursor_lag_seconds"+p+`,cursor="slow"}`]; lag < 3600 || lag > 3600+patience.Seconds() {
		t.Errorf("a cursor an hour behind lags %v s", lag)
	}
	if got["sync_duration_seconds_count"] == 0 || got["budget_used_bytes"] == 0 {
		t.Errorf("no sync was timed, or no space is used: %v", got)
	}

	manual := readFile(t, testenv.Root(t)+"/docs/monitoring.md")
	names := map[string]bool{"replica_stale": true}
	for name := range got {
		name = regexp.MustCompile(`_(bucket|sum|count)\b.*|\{.*`).ReplaceAllString(name, "")
		if names[name] = true; !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("monitoring.md lacks %s", name)
		}
	}
	for _, used := range regexp.MustCompile(`topicfs_([a-z_]+)`).FindAllStringSubmatch(manual, -1) {
		if !names[used[1]] {
			t.Errorf("monitoring.md uses %s, which is no metric", used[0])
		}
	}
}

func TestMetricsOfACluster(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.sh(`seq 5 >> "$P/log"; echo 2 > "$P/cursors/group"`)
	const p = `{topic="t",partition="0"`
	wantSeries(t, series(t, readFile(t, s.mnt+"/.metrics")), map[string]float64{"replica_stale" + p + "}": 0, "cursor_lag_records" + p + `,cursor="group"}`: 3})
	k.setAway(true)
	await(t, "staleness", func() bool { return series(t, readFile(t, s.mnt+"/.metrics"))["replica_stale"+p+"}"] == 1 })
}

func TestUsersSeeOnlyTheirOwnMetricsAndErrors(t *testing.T) {
	t.Parallel()
	s := openToOthers(t)
	s.sh(`cd "$MNT"; mkdir -p open/0 closed/0; chmod 700 closed; chown 1001:2000 t/0/log; chmod 640 t/0/log; chmod 700 t/0/cursors`)
	as := func(user, script string) string { return s.sh(`cd "$P"; setpriv `+user+` bash -c "$1"`, script) }
	const shown = `grep -o '\(topic\|cursor\)="[a-z]*"' "$MNT/.metrics" | sort -u | paste -s`
	for user, want := range map[string]string{stranger: `topic="open"`, logReader: "topic=\"open\"\ttopic=\"t\""} {
		wantText(t, "the metrics of "+user, as(user, shown), want+"\n")
	}

	const lines = `cut -d' ' -f3,4 "$MNT/.errors" | uniq -c | tr -s ' '`
	as(logOwner, `echo bad >> log.jsonl; printf '{' >> log.jsonl; :`)
	as(stranger, `for i in {1..300}; do stat @0; done 2> /dev/null; :`)
	wantText(t, "the owner's errors", as(logOwner, lines), " 2 t/0/log.jsonl EINVAL:\n")
	wantText(t, "the reader's errors", as(logReader, lines), "")
	s.killWorker()
	wantText(t, "the stranger's errors", as(stranger, lines), " 197 t/0/@0 EACCES:\n")
	s.wantOutput(lines, " 2 t/0/log.jsonl EINVAL:\n 197 t/0/@0 EACCES:\n 1 . EIO:\n")
	s.sh(`for i in {1..4}; do
			setpriv ` + stranger + ` bash -euc 'for i in {1..200}; do text=$(< "$MNT/.errors"); [[ $text && $text != *jsonl* ]]; done' & pids+=($!)
		done
		for i in {1..400}; do [[ $(< "$MNT/.errors") = *jsonl* ]]; done; for pid in "${pids[@]}"; do wait $pid; done`)
}

func TestCountsGoWithTheirPartition(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(`! echo bad >> "$P/log.jsonl"; rmdir "$P"; mkdir "$P"`)
	s.killWorker()
	s.wantOutput(`grep -c EINVAL "$MNT/.metrics" || true`, "0\n")
}
