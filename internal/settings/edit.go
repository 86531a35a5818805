package settings

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"syscall"

	"topicfs/internal/fault"
)

const (
	maxEditBytes = 64 << 10
	bufferBlock  = 512 // the sizes of programs' output buffers are usually multiples of this
	bom          = "\uFEFF"
)

// Edit gathers what is written to one open config file. The zero value is
// ready. It is not safe for concurrent use.
type Edit struct {
	// Check, if set, is used in place of the function Check.
	Check func(key, value string) (string, error)

	changes    Assignments
	unfinished []byte
	lines      int // finished so far
	size       int
	err        error
}

// Write takes the next bytes. Once it has failed, so does every later call.
//
// Few programs look at the error from close, so an unfinished last line is checked at once too, unless
// more of it seems to be coming: p is one byte or a full buffer, or the line is only the start of a key.
func (e *Edit) Write(p []byte) error {
	if e.err == nil {
		e.err = e.write(p)
	}
	return e.err
}

func (e *Edit) write(p []byte) error {
	for piece := range bytes.Lines(p) {
		if e.size += len(piece); e.size > maxEditBytes {
			return fault.New(syscall.EINVAL, "line %d: over 64 KiB was written to config; it takes only KEY=VALUE lines", e.lines+1)
		}
		e.unfinished = append(e.unfinished, piece...)
		if piece[len(piece)-1] != '\n' {
			break
		}
		if e.changes == nil {
			e.changes = Assignments{}
		}
		if err := e.parseLineInto(e.changes); err != nil {
			return err
		}
		e.unfinished = e.unfinished[:0]
		e.lines++
	}
	if len(p) == 1 || len(p)%bufferBlock == 0 || beginsKey(string(e.unfinished)) {
		return nil
	}
	return e.parseLineInto(Assignments{})
}

// Changes returns the keys written so far with their canonical values, "" for
// the default. It counts an unfinished last line but leaves it open to be
// continued, so an error in that line alone does not stick.
func (e *Edit) Changes() (map[string]string, error) {
	if e.err != nil {
		return nil, e.err
	}
	changes := make(Assignments, len(e.changes)+1)
	maps.Copy(changes, e.changes)
	if err := e.parseLineInto(changes); err != nil {
		return nil, err
	}
	return changes.Changes(), nil
}

func (e *Edit) parseLineInto(changes Assignments) error {
	line := string(e.unfinished)
	if looksLikeUTF16(line) {
		return fault.New(syscall.EINVAL, "line %d: the text is UTF-16 or binary; convert it to UTF-8, as with iconv -f UTF-16 -t UTF-8", e.lines+1)
	}
	// A file whose lines end in CR alone is one line here, so a # in it would hide all that follows.
	if strings.Contains(strings.TrimSpace(line), "\r") {
		return fault.New(syscall.EINVAL, `line %d: it ends in CR alone; convert the file with tr '\r' '\n'`, e.lines+1)
	}
	line, _, _ = strings.Cut(strings.TrimPrefix(line, bom), "#")
	if line = strings.TrimSpace(line); line == "" {
		return nil
	}
	check := e.Check
	if check == nil {
		check = Check
	}
	if err := changes.add(check, line); err != nil {
		return fault.New(fault.Errno(err), "line %d: %w", e.lines+1, err)
	}
	return nil
}

func looksLikeUTF16(line string) bool {
	return strings.HasPrefix(line, "\xff\xfe") || strings.HasPrefix(line, "\xfe\xff") || strings.Contains(line, "\x00")
}

// beginsKey reports whether line could be the start of a known key, with no "=" yet.
func beginsKey(line string) bool {
	if strings.HasPrefix(bom, line) {
		return true
	}
	line = strings.ToLower(strings.TrimLeft(strings.TrimPrefix(line, bom), " \t"))
	return slices.ContainsFunc(spellings, func(key string) bool {
		return strings.HasPrefix(key, line) || key == strings.TrimRight(line, " \t")
	})
}
