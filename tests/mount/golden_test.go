package mount

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

type goldenRecord struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []struct {
		Key   string
		Value []byte
	}
}

func readGolden(t *testing.T, path string) (records []goldenRecord) {
	for line := range strings.Lines(ReadFile(t, path)) {
		var r goldenRecord
		Check(t, json.Unmarshal([]byte(line), &r))
		records = append(records, r)
	}
	return records
}

// shownPair is a key and a value as log.jsonl gives them.
type shownPair struct {
	Key, Value  *string
	KeyBase64   []byte `json:"key_base64"`
	ValueBase64 []byte `json:"value_base64"`
}

func (p shownPair) String() string {
	if p.Key != nil {
		p.KeyBase64 = []byte(*p.Key)
	}
	if p.Value != nil {
		p.ValueBase64 = []byte(*p.Value)
	}
	return spellPair(p.KeyBase64, p.ValueBase64)
}

func spellPair(key, value []byte) string {
	return fmt.Sprintf(" %t %q %t %q", key == nil, key, value == nil, value)
}

func TestKafkasDirectoriesMountedReadOnly(t *testing.T) {
	t.Parallel()
	root := testenv.Golden(t)
	var cases []string
	Check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		if name, ok := strings.CutSuffix(path, "/expected.jsonl"); ok {
			cases = append(cases, name)
		}
		return err
	}))
	if len(cases) == 0 {
		t.Fatalf("%s has no case", root)
	}
	for _, name := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := NewSite(t)
			Check(t, os.CopyFS(s.Data, os.DirFS(filepath.Join(root, name))))
			const fingerprint = `cd "$DATA"; find . -printf '%p %s %T@ %C@\n' | sort; find . -type f | sort | xargs cksum`
			before := s.Sh(fingerprint)
			committed := s.Data + "/expected-read-committed.jsonl"
			if _, err := os.Stat(committed); err == nil {
				wantGolden(s, readGolden(t, s.Data+"/expected.jsonl"), "--read-only", "--read-uncommitted")
			} else {
				committed = s.Data + "/expected.jsonl"
			}
			wantGolden(s, readGolden(t, committed), "--read-only")
			s.Sh(`topicfs verify "$DATA"`)
			WantText(t, "the data directory", s.Sh(fingerprint), before)
		})
	}
}

func wantGolden(s *Site, records []goldenRecord, flags ...string) {
	t := s.T
	s.Mount(flags...)
	logs, err := filepath.Glob(s.Mnt + "/*/*/log")
	Check(t, err)
	if len(logs) != 1 {
		t.Fatalf("got the logs %q, want one", logs)
	}
	s.Partition = filepath.Dir(logs[0])

	var text, kv, spelled strings.Builder
	for _, r := range records {
		fmt.Fprintf(&text, "%s\n", r.Value)
		if r.Value == nil {
			fmt.Fprintf(&kv, "%s\t\\N\n", r.Key)
		} else {
			fmt.Fprintf(&kv, "%s\t%s\n", r.Key, r.Value)
		}
		fmt.Fprint(&spelled, "\n", r.Offset, r.Timestamp, spellPair(r.Key, r.Value))
		for _, h := range r.Headers {
			spelled.WriteString(spellPair([]byte(h.Key), h.Value))
		}
	}
	WantText(t, "log", readSized(s, "log"), text.String())
	WantText(t, "log.kv", readSized(s, "log.kv"), kv.String())
	WantText(t, "log.jsonl", spellLines(t, readSized(s, "log.jsonl")), spelled.String())

	batches, stored := readSized(s, "log.batches"), s.Sh(`cat "$DATA"/*/*.log`)
	if !strings.Contains(stored, batches) {
		t.Errorf("log.batches is not a run of the segments' bytes")
	}
	Check(t, os.WriteFile(s.Dir+"/batches", []byte(batches), 0o600))
	dumped := spellLines(t, s.Sh(`topicfs dump --format jsonl batches`))
	for line := range strings.SplitSeq(spelled.String(), "\n") {
		if !strings.Contains(dumped, "\n"+line) {
			t.Fatalf("log.batches lacks the record %s", line)
		}
	}
	wantGoldenLookups(s, records)
	s.Unmount()
}

// readSized reads a file, and checks that stat gave its exact size beforehand.
func readSized(s *Site, name string) string {
	info, err := os.Stat(s.Path(name))
	Check(s.T, err)
	content := ReadFile(s.T, s.Path(name))
	if info.Size() != int64(len(content)) {
		s.T.Errorf("%s has the size %d, and gave %d bytes", name, info.Size(), len(content))
	}
	return content
}

func spellLines(t testing.TB, jsonl string) string {
	var spelled strings.Builder
	for line := range strings.Lines(jsonl) {
		var r struct {
			Offset, Timestamp int64
			shownPair
			Headers []shownPair
		}
		Check(t, json.Unmarshal([]byte(line), &r))
		fmt.Fprint(&spelled, "\n", r.Offset, r.Timestamp, r.String())
		for _, h := range r.Headers {
			spelled.WriteString(h.String())
		}
	}
	return spelled.String()
}

// wantGoldenLookups compares look-ups by time with the offsets that Kafka gave. Where Kafka's answer is a
// record that the mount hides, such as an aborted one, the next visible record is wanted.
func wantGoldenLookups(s *Site, visible []goldenRecord) {
	if visible[len(visible)-1].Timestamp == -1 {
		return // v0 has no timestamps
	}
	for line := range strings.Lines(ReadFile(s.T, s.Data+"/lookups.tsv")) {
		var timestamp, kafkas int64
		_, err := fmt.Sscan(line, &timestamp, &kafkas)
		Check(s.T, err)
		want := ReadFile(s.T, s.Path("end"))
		if i := slices.IndexFunc(visible, func(r goldenRecord) bool { return r.Offset >= kafkas }); i >= 0 && kafkas >= 0 {
			want = fmt.Sprintln(visible[i].Offset)
		}
		WantFile(s.T, s.Path(fmt.Sprintf("@ts=%d.%03d.offset", timestamp/1000, timestamp%1000)), want)
	}
}
