package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/record"
)

type rec = record.Record

func b(s string) []byte { return []byte(s) }

func parse(f *Format, line []byte) (r rec, err error) {
	err = f.Parse(line, &r, new([]byte))
	return r, err
}

func checkParse(t *testing.T, f *Format, line string, want rec) {
	t.Helper()
	want.Offset = 0
	if got, err := parse(f, b(line)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q gives %#v, %v; want %#v", line, got, err, want)
	}
}

func checkBothWays(t *testing.T, f *Format, cases map[string]rec) {
	t.Helper()
	for line, r := range cases {
		if got := f.Render(b("x"), &r); string(got) != "x"+line+"\n" {
			t.Errorf("rendered %q, want %q", got[1:], line)
		}
		if size := f.Measure(&r, new([]byte)); size != int64(len(line)+1) || f.IsBlank(b(line)) {
			t.Errorf("%q measures %d, or counts as blank", line, size)
		}
		checkParse(t, f, line, r)
	}
}

var kvLines = map[string]rec{
	"k\tv":        {Key: b("k"), Value: b("v")},
	"\t":          {Value: b("")},
	"k\t\\N":      {Key: b("k")},
	"\\N\t\\N ":   {Key: b(`\N`), Value: b(`\N `)},
	" k \ta\tb\t": {Key: b(" k "), Value: b("a\tb\t")},
	"\xff\t\x00":  {Key: b("\xff"), Value: b("\x00")},
}

func TestKV(t *testing.T) {
	checkBothWays(t, KV, kvLines)
	if _, err := parse(KV, b("k v")); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "no TAB") {
		t.Errorf("a line with no TAB gives %v", err)
	}
}

var jsonLines = map[string]rec{
	`{"offset":7,"timestamp":1700000000000,"key":null,"value":"hi"}`:        {Offset: 7, Timestamp: 1700000000000, Stamped: true, Value: b("hi")},
	`{"offset":0,"timestamp":0,"key":"","value":null}`:                      {Stamped: true, Key: b("")},
	`{"offset":0,"timestamp":-1,"key_base64":"/w==","value_base64":"7aCA"}`: {Timestamp: -1, Stamped: true, Key: b("\xff"), Value: b("\xed\xa0\x80")},
	`{"offset":0,"timestamp":0,"key":"é<😀","value":"\"\\\n\t\u0000/"}`:      {Stamped: true, Key: b("é<😀"), Value: b("\"\\\n\t\x00/")},
	`{"offset":0,"timestamp":0,"key":null,"value":"","headers":[{"key":"","value":null},{"key_base64":"gA==","value":""}]}`: {
		Stamped: true, Value: b(""), Headers: []record.Header{{Key: b("")}, {Key: b("\x80"), Value: b("")}}},
}

func TestJSONL(t *testing.T) {
	checkBothWays(t, JSONL, jsonLines)
	for line, want := range map[string]rec{
		` { "v\u0061lue" : "\ud83d\ude00\/" , "offset" : "x" } `:      {Value: b("😀/")},
		`{"key":12,"value":{"a": ["}\"", 1e3]} }`:                     {Key: b("12"), Value: b(`{"a": ["}\"", 1e3]}`)},
		`{"value":false,"timestamp":null,"headers":null}`:             {Value: b("false")},
		`{"value_base64":"","key_base64":null,"headers":[]}`:          {Value: b("")},
		`{"value":null,"timestamp":"1970-01-01 01:00:01.5+01:00"}`:    {Timestamp: 1500, Stamped: true},
		`{"value":null,"timestamp":"1970-01-01t00:00:00z","key":"k"}`: {Key: b("k"), Stamped: true},
		`{"value":null,"timestamp":"2026-12-25T08:00:00+0000"}`:       {Timestamp: 1798185600000, Stamped: true},
		`{"value":null,"timestamp":"2026-12-25 09:00:00.0019+01"}`:    {Timestamp: 1798185600001, Stamped: true},
		`{"value":null,"timestamp":1700000000}`:                       {Timestamp: 1700000000000, Stamped: true},
		`{"value":null,"timestamp": 1700000000.1239}`:                 {Timestamp: 1700000000123, Stamped: true},
		`{"value":null,"timestamp":1262303999}`:                       {Timestamp: 1262303999, Stamped: true},
		`{"value":null,"timestamp":9999999999}`:                       {Timestamp: 9999999999, Stamped: true},
		`{"value":null,"timestamp":1700000000,"offset":0}`:            {Timestamp: 1700000000, Stamped: true},
	} {
		checkParse(t, JSONL, line, want)
	}
}

var jsonRefusals = map[string]string{
	`{"value":1,"id":2}`:            `unknown field "id"`,
	`{"Value":1}`:                   `unknown field "Value"`,
	`{"value":1,"value":1}`:         "twice",
	`{"value":1,"value_base64":""}`: "both value and value_base64",
	`{"key_base64":"","key":1}`:     "both key and key_base64",
	`{"key":"k"}`:                   "no value",
	"{\"value\":\"\xe9\"}":          "not UTF-8",
	`{"value":"\ud83dx"}`:           "lone surrogate",
	`{"value":["\ude00"]}`:          "lone surrogate",
	`{"value":"C:\dir"}`:            "backslash",
	"{\"value\":\"a\tb\"}":          "control characters",
	`{"value":1},`:                  "follows the object",
	"{\"value\":1}\x00":             "follows the object",
	`{`:                             "jq -c",
	`[{"value":1}]`:                 "jq -c '.[]'",
	`{"value":"a`:                   "closing quote",
	`{"value":1,}`:                  "double quotes",
	`{"value":NaN}`:                 "not JSON",
	`{"value":}`:                    "not JSON",
	`{"value_base64":"a"}`:          "base64",
	`{"value":1,"timestamp":"-5m"}`: "timestamp",
	`{"value":1,"timestamp":true}`:  "timestamp",
	`{"value":1,"timestamp":}`:      "not JSON",
	`{"offset":1,"value":1,"timestamp":1700000000.5}`: "timestamp",
	`{"value":1,"timestamp":1.5}`:                     "timestamp",
	`{"value":1,"timestamp":"1700000000000"}`:         "timestamp",
	`{"value":1,"timestamp":"2024-05-01T10:00"}`:      "with a zone",
	`{"value":1,"timestamp":9223372036854775808}`:     "timestamp",
	`{"value":1,"headers":{"h":"x"}}`:                 "list of headers",
	`{"value":1,"headers":[{"value":1}]}`:             "no key",
	`{"value":1,"headers":[{"offset":1}]}`:            "header has the unknown field",
}

func TestJSONLRefusals(t *testing.T) {
	for line, cause := range jsonRefusals {
		if _, err := parse(JSONL, b(line)); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %v, want EINVAL and %q", line, err, cause)
		}
	}
}

func TestNestingLimit(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	checkParse(t, JSONL, `{"value":`+nested(1000)+"}", rec{Value: b(nested(1000))})
	if _, err := parse(JSONL, b(`{"value":`+nested(1001)+"}")); err == nil || !strings.Contains(err.Error(), "nested") {
		t.Errorf("1001 levels give %v", err)
	}
}

// checkRoundTrip also has encoding/json read the value.
func checkRoundTrip(t *testing.T, r rec) {
	t.Helper()
	line := bytes.TrimSuffix(JSONL.Render(nil, &r), b("\n"))
	checkParse(t, JSONL, string(line), r)
	var theirs struct {
		Value  string
		Binary []byte `json:"value_base64"`
	}
	if err := json.Unmarshal(line, &theirs); err != nil || theirs.Value+string(theirs.Binary) != string(r.Value) {
		t.Errorf("encoding/json reads %q as %q, %v", line, theirs, err)
	}
}

func TestEveryByteInEveryPlace(t *testing.T) {
	for c := range 256 {
		for at := range 18 {
			value := b("!#[] abcdefghijklm")
			value[at] = byte(c)
			checkRoundTrip(t, rec{Stamped: true, Value: value})
		}
	}
}

func FuzzJSONLRoundTrip(f *testing.F) {
	f.Add(b("é"), b("\xff"), int64(math.MinInt64))
	f.Add(b(""), b("a\"\n"), int64(math.MaxInt64))
	f.Fuzz(func(t *testing.T, key, value []byte, timestamp int64) {
		header := record.Header{Key: append([]byte{}, value...), Value: key}
		checkRoundTrip(t, rec{Timestamp: timestamp, Stamped: true, Key: key, Value: value, Headers: []record.Header{header}})
	})
}

func FuzzParseJSONL(f *testing.F) {
	for line := range jsonLines {
		f.Add(b(line))
	}
	for line := range jsonRefusals {
		f.Add(b(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		r, err := parse(JSONL, line)
		if err != nil {
			if !errors.Is(err, syscall.EINVAL) {
				t.Fatal(err)
			}
			return
		}
		var members map[string]json.RawMessage
		if err := json.Unmarshal(line, &members); err != nil {
			t.Fatalf("%q is accepted, but is not JSON: %v", line, err)
		}
		var text string
		if raw := members["value"]; raw != nil {
			if json.Unmarshal(raw, &text) != nil {
				text = string(raw)
			}
			if text != string(r.Value) {
				t.Fatalf("%q gives the value %q, want %q", line, r.Value, text)
			}
		}
		r.Stamped = true
		checkRoundTrip(t, r)
	})
}

func FuzzParseKV(f *testing.F) {
	for line := range kvLines {
		f.Add(b(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		r, err := parse(KV, line)
		if (err == nil) != bytes.Contains(line, b("\t")) {
			t.Fatalf("%q gives %v", line, err)
		} else if err == nil {
			checkBothWays(t, KV, map[string]rec{string(line): r})
		}
	})
}

var logRecord = rec{Offset: 12345678, Timestamp: 1700000000000, Value: fmt.Appendf(nil, "%-100s", "GET /index.html 200")}

func TestNoAllocationPerRecord(t *testing.T) {
	for _, f := range []*Format{KV, JSONL} {
		line, memory, r := make([]byte, 0, 1024), make([]byte, 0, 1024), new(rec)
		for _, value := range []string{"plain", "é\"\x01", "\xff"} {
			in := rec{Value: b(value)}
			if n := testing.AllocsPerRun(10, func() {
				line, memory = f.Render(line[:0], &in), memory[:0]
				if err := f.Parse(line[:len(line)-1], r, &memory); err != nil {
					t.Fatal(err)
				}
			}); n > 0 {
				t.Errorf("%s allocates %v times for %q", f.Name, n, value)
			}
		}
	}
}

func BenchmarkRender(bench *testing.B) {
	for _, f := range Rendered() {
		bench.Run(f.Name, func(bench *testing.B) {
			line := f.Render(nil, &logRecord)
			bench.SetBytes(int64(len(line)))
			for bench.Loop() {
				f.Render(line[:0], &logRecord)
			}
		})
	}
}

func BenchmarkParse(bench *testing.B) {
	for _, f := range []*Format{KV, JSONL} {
		bench.Run(f.Name, func(bench *testing.B) {
			line, r, memory := f.Render(nil, &logRecord), new(rec), new([]byte)
			bench.SetBytes(int64(len(line)))
			for bench.Loop() {
				if err := f.Parse(line[:len(line)-1], r, memory); err != nil {
					bench.Fatal(err)
				}
			}
		})
	}
}
