package format

import (
	"bytes"
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// kvNull stands for a null value, as in PostgreSQL's and MySQL's text files.
const kvNull = `\N`

// KV shows a record as its key, a TAB, its value and a newline.
var KV = register(&Format{
	Name:   "kv",
	Render: renderKV,
	Joint:  kvJoint,
	Size: func(t record.Tally) int64 {
		return t.KeyBytes + t.ValueBytes + 2*t.Records + int64(len(kvNull))*t.NullValues
	},
	Parse: parseKV,
	// A lone TAB is not blank: it is a record with no key and an empty value.
	IsBlank: func(line []byte) bool { return len(bytes.TrimLeft(line, " ")) == 0 },
})

func renderKV(dst []byte, r *record.Record) []byte {
	dst = append(append(dst, r.Key...), '\t')
	if r.Value == nil {
		return append(dst, kvNull+"\n"...)
	}
	return append(append(dst, r.Value...), '\n')
}

func kvJoint(dst []byte, r *record.Record, field int) ([]byte, Encoding) {
	switch {
	case field == keyField:
		return dst, verbatim
	case field == valueField && r.Value == nil:
		return append(dst, "\t"+kvNull...), nil
	case field == valueField:
		return append(dst, '\t'), verbatim
	}
	return textJoint(dst, r, field)
}

func parseKV(line []byte, r *record.Record, _ *[]byte) error {
	tab := bytes.IndexByte(line, '\t')
	if tab < 0 {
		return fault.New(syscall.EINVAL, `%.40q has no TAB between key and value; write it as printf 'KEY\tVALUE\n' does`, line)
	}
	if tab > 0 {
		r.Key = line[:tab]
	}
	if value := line[tab+1:]; string(value) != kvNull {
		r.Value = value
	}
	return nil
}
