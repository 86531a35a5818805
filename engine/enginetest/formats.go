package enginetest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"topicfs/internal/data/record"
)

// lineFormats renders each format independently of the product.
var lineFormats = map[string]func(dst []byte, r *record.Record) []byte{
	"text": func(dst []byte, r *record.Record) []byte { return append(append(dst, r.Value...), '\n') },
	"kv": func(dst []byte, r *record.Record) []byte {
		if r.Value == nil {
			return fmt.Appendf(dst, "%s\t\\N\n", r.Key)
		}
		return fmt.Appendf(dst, "%s\t%s\n", r.Key, r.Value)
	},
	"jsonl": func(dst []byte, r *record.Record) []byte {
		dst = fmt.Appendf(dst, `{"offset":%d,"timestamp":%d,%s,%s`, r.Offset, r.Timestamp, jsonMember("key", r.Key), jsonMember("value", r.Value))
		var headers []string
		for _, h := range r.Headers {
			headers = append(headers, "{"+jsonMember("key", h.Key)+","+jsonMember("value", h.Value)+"}")
		}
		if headers != nil {
			dst = fmt.Appendf(dst, `,"headers":[%s]`, strings.Join(headers, ","))
		}
		return append(dst, "}\n"...)
	},
}

// FormatNames lists the formats that Log.Render knows.
var FormatNames = append(slices.Sorted(maps.Keys(lineFormats)), "batches")

func jsonMember(name string, data []byte) string {
	var value any = data
	if !utf8.Valid(data) {
		name += "_base64"
	} else if data != nil {
		value = string(data)
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return `"` + name + `":` + strings.TrimSuffix(text.String(), "\n")
}

// Log is the records that a partition should show, in order of offset.
type Log []record.Record

// Between returns the records with offsets in [from, to).
func (l Log) Between(from, to int64) Log {
	find := func(offset int64) int {
		return sort.Search(len(l), func(i int) bool { return l[i].Offset >= offset })
	}
	return l[find(from):find(to)]
}

// InRange returns the records that have both an offset and a date of the range.
func (l Log) InRange(r record.Range) Log {
	var records Log
	for _, rec := range l.Between(r.From, r.To) {
		if rec.Timestamp >= r.Period.Since && rec.Timestamp < r.Period.Until {
			records = append(records, rec)
		}
	}
	return records
}

// Render returns a range as a view should show it. Records do not tell where batches are cut, so the
// batches format is made from those that are stored, and goes by offsets alone.
func (l Log) Render(format string, r record.Range, stored []record.Batch) []byte {
	if r.From >= r.To {
		return nil
	}
	var text []byte
	if format == "batches" {
		for _, b := range stored {
			if b.LastOffset() >= r.From && b.FirstOffset() < r.To {
				text = append(text, b...)
			}
		}
		return text
	}
	records := l.InRange(r)
	for i := range records {
		text = lineFormats[format](text, &records[i])
	}
	return text
}
