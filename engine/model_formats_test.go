package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"topicfs/internal/data/record"
)

// modelFormats renders each format independently of the product.
var modelFormats = map[string]func(dst []byte, r *record.Record) []byte{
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

var modelFormatNames = append(slices.Sorted(maps.Keys(modelFormats)), "batches")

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

// render takes batches from the files, since the model does not say where they are cut.
func (m *model) render(r modelRange) []byte {
	format, from, to := r.format, r.from, r.to
	var text []byte
	if to = min(to, m.end); format == "batches" && from < to {
		if m.batches == nil {
			m.batches = m.storedBatches(m.p.dir.Path)
		}
		for _, b := range m.batches {
			if b.LastOffset() >= from && b.FirstOffset() < to {
				text = append(text, b...)
			}
		}
		return text
	}
	records := m.inRange(r.records())
	for i := range records {
		text = modelFormats[format](text, &records[i])
	}
	return text
}
