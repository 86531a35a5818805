package releases

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// pinnedReleases returns the directories that scripts/pin-release has written.
func pinnedReleases(t *testing.T) []string {
	releases, err := filepath.Glob(filepath.Join(testenv.Root(t), "tests/testdata/releases/*"))
	Check(t, err)
	if len(releases) == 0 {
		t.Fatal("no release is pinned")
	}
	// go test reuses a result until a file that the test itself read changes.
	ReadFile(t, viewsScript(t))
	for _, release := range releases {
		ReadFile(t, release+"/data.tar.gz")
	}
	return releases
}

func forEachRelease(t *testing.T, test func(t *testing.T, s *Site, release string)) {
	for _, release := range pinnedReleases(t) {
		t.Run(filepath.Base(release), func(t *testing.T) {
			t.Parallel()
			test(t, NewSite(t), release)
		})
	}
}

// unpack makes the site's data directory a copy of a release's.
func unpack(s *Site, release string) {
	s.T.Helper()
	s.Sh(`mkdir "$DATA"; tar -xzf "$1/data.tar.gz" --no-same-owner -C "$DATA"`, release)
}

func viewsScript(t *testing.T) string {
	return filepath.Join(testenv.Root(t), "scripts/release-views")
}

func TestReleasesShowTheSameViews(t *testing.T) {
	t.Parallel()
	forEachRelease(t, func(t *testing.T, s *Site, release string) {
		shown := map[string]string{}
		for _, view := range txtar.Parse([]byte(s.Sh(`"$@"`, viewsScript(t), release))).Files {
			shown[view.Name] = string(view.Data)
		}
		pinned := txtar.Parse([]byte(ReadFile(t, release+"/views.txtar"))).Files
		if len(pinned) == 0 {
			t.Fatal("no view is pinned")
		}
		for _, view := range pinned {
			rule, title, _ := strings.Cut(view.Name, " ")
			if now, found := shown[view.Name]; !found {
				t.Errorf("%s is gone", title)
			} else if diff := viewChanges(t, rule, withReadableTopics(string(view.Data)), now); diff != "" {
				t.Errorf("%s has changed (-pinned +now):\n%s", title, diff)
			}
		}
	})
}

// withReadableTopics adapts a view that release 1 pinned. There a topic's log.jsonl was write-only. Now it
// can be read too, and must have the same mode as its partition's log.kv.
func withReadableTopics(pinned string) string {
	return regexp.MustCompile(`(?ms)^(log\.kv (\S+) .*^\.\./log\.jsonl )--w\S+`).ReplaceAllString(pinned, "$1$2")
}

// viewChanges describes how now differs from pinned, but for the additions that rule allows.
func viewChanges(t *testing.T, rule, pinned, now string) string {
	t.Helper()
	want, got := strings.SplitAfter(pinned, "\n"), strings.SplitAfter(now, "\n")
	switch rule {
	case "exact":
		return cmp.Diff(want, got)
	case "lines":
		if !slices.ContainsFunc(want, func(line string) bool { return !slices.Contains(got, line) }) {
			return ""
		}
		return cmp.Diff(want, got)
	case "json":
		if len(got) != len(want) { // Users' scripts rely on one object to a line.
			return cmp.Diff(want, got)
		}
		old := decodeExactly(t, pinned)
		return cmp.Diff(old, withoutNewKeys(old, decodeExactly(t, now)))
	}
	t.Fatalf("%q is no rule for a view", rule)
	return ""
}

// decodeExactly keeps numbers as they are spelled.
func decodeExactly(t *testing.T, text string) (value any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// withoutNewKeys removes from now, at any depth, the keys that old lacks.
func withoutNewKeys(old, now any) any {
	switch now := now.(type) {
	case map[string]any:
		old, _ := old.(map[string]any)
		for key, value := range now {
			if oldValue, known := old[key]; known {
				now[key] = withoutNewKeys(oldValue, value)
			} else {
				delete(now, key)
			}
		}
	case []any:
		old, _ := old.([]any)
		for i := range min(len(old), len(now)) {
			now[i] = withoutNewKeys(old[i], now[i])
		}
	}
	return now
}

func TestReleaseViewsAllowOnlyAdditions(t *testing.T) {
	const object = `{"a":[{"b":9007199254740993,"c":null}]}`
	for _, c := range []struct {
		rule, pinned, now string
		allowed           bool
	}{
		{"exact", "a\n", "a\n", true},
		{"exact", "a\n", "a\nb\n", false},
		{"lines", "a=1\nc=1\n", "a=1\nb=1\nc=1\n", true},
		{"lines", "a=1\nc=1\n", "a=1\n", false},
		{"lines", "a=1\n", "a=10\n", false},
		{"json", object, `{"new":1,"a":[{"b":9007199254740993,"new":{},"c":null}]}`, true},
		{"json", object, `{"a":[{"b":9007199254740993}]}`, false},
		{"json", object, `{"a":[{"b":9007199254740992,"c":null}]}`, false},
		{"json", object, `{"a":[{"b":"9007199254740993","c":null}]}`, false},
		{"json", object, `{"a":[{"b":9007199254740993,"c":{"new":1}}]}`, false},
		{"json", object, `{"a":[{"b":9007199254740993,"c":null},{}]}`, false},
		{"json", object, strings.ReplaceAll(object, ",", ",\n"), false},
	} {
		if allowed := viewChanges(t, c.rule, c.pinned, c.now) == ""; allowed != c.allowed {
			t.Errorf("%s: from %q to %q is allowed: %t, want %t", c.rule, c.pinned, c.now, allowed, c.allowed)
		}
	}
}

func TestReleasesTakeAppendsAndCompact(t *testing.T) {
	t.Parallel()
	forEachRelease(t, func(t *testing.T, s *Site, release string) {
		unpack(s, release)
		s.Mount()
		logs := map[string]string{} // what each partition should hold, as jsonl
		for _, dir := range strings.Fields(s.Sh(`cd "$MNT"; echo */*/`)) {
			dir = filepath.Join(s.Mnt, dir)
			logs[dir] = ReadFile(t, dir+"/log.jsonl")
			end, err := strconv.Atoi(strings.TrimSpace(ReadFile(t, dir+"/end")))
			Check(t, err)
			for i := range 2 { // under a key that the release used too
				record := fmt.Sprintf(`"timestamp":1700001000000,"key":"k0","value":"new %d"}`+"\n", i)
				AppendTo(t, dir+"/log.jsonl", "{"+record)
				logs[dir] += fmt.Sprintf(`{"offset":%d,%s`, end+i, record)
			}
		}
		wantLogsAcrossRemount := func() {
			for dir, want := range logs {
				WantFile(t, dir+"/log.jsonl", want)
			}
			s.Unmount()
			s.Verify(s.Data)
			s.Mount()
			for dir, want := range logs {
				WantFile(t, dir+"/log.jsonl", want)
			}
		}
		wantLogsAcrossRemount()

		for dir, log := range logs {
			s.Sh(`cd "$1"; echo cleanup.policy=compact > ../config; echo roll > ctl; echo clean > ctl`, dir)
			logs[dir] = lastOfEachKey(t, log)
		}
		wantLogsAcrossRemount()
	})
}

// lastOfEachKey returns the lines of a jsonl log that compaction keeps.
func lastOfEachKey(t *testing.T, log string) (kept string) {
	seen := map[[2]any]bool{}
	for _, line := range slices.Backward(slices.Collect(strings.Lines(log))) {
		var record map[string]any
		Check(t, json.Unmarshal([]byte(line), &record))
		if key := [2]any{record["key"], record["key_base64"]}; !seen[key] || key == [2]any{} {
			seen[key], kept = true, line+kept
		}
	}
	return kept
}
