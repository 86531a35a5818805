package settings

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"topicfs/internal/syntax/charset"
	"topicfs/internal/sys/fault"
)

const maxEditBytes = 64 << 10

// Edit gathers what is written to one open config file. The zero value is
// ready. It is not safe for concurrent use.
type Edit struct {
	// Check, if set, is used in place of the function Check.
	Check func(key, value string) (string, error)
	// Shown is the text that the file had when it was opened, as Format prints it.
	Shown string

	decoder    charset.Decoder
	finished   []assignment
	unfinished []byte
	afterCR    bool // the last byte ended a line, so a newline now would not end another
	lines      int  // finished so far
	size       int
	err        error
}

// Write takes the next bytes. Once it has failed, so does every later call.
//
// Few programs look at the error from close, so an unfinished last line is refused at once if no
// more bytes could mend it.
func (e *Edit) Write(p []byte) error {
	if e.err == nil {
		e.err = e.write(p)
	}
	return e.err
}

func (e *Edit) write(p []byte) error {
	for _, b := range e.decoder.Next(p) {
		if err := e.writeByte(b); err != nil {
			return err
		}
	}
	if len(p) == 1 { // A program that writes single bytes has more to come.
		return nil
	}
	_, err := e.withLastLine(nil)
	if errors.Is(err, syscall.EINVAL) && e.lastLineCanBeMended() {
		return nil
	}
	return err
}

func (e *Edit) writeByte(b byte) (err error) {
	e.size++
	if e.size > maxEditBytes {
		return fault.New(syscall.EINVAL, "line %d: over 64 KiB was written to config; it takes only KEY=VALUE lines", e.lines+1)
	}
	switch {
	case b == '\n' && e.afterCR:
	case b == '\n' || b == '\r':
		e.finished, err = e.withLastLine(e.finished)
		e.unfinished = e.unfinished[:0]
		e.lines++
	default:
		e.unfinished = append(e.unfinished, b)
	}
	e.afterCR = b == '\r'
	return err
}

// EndsMidLine reports whether the last line has no end yet.
func (e *Edit) EndsMidLine() bool { return len(e.unfinished) > 0 }

// Changes returns the keys written so far with their canonical values, "" for
// the default. It counts an unfinished last line but leaves it open to be
// continued, so an error in that line alone does not stick.
func (e *Edit) Changes() (map[string]string, error) {
	if e.err != nil {
		return nil, e.err
	}
	if e.decoder.Held != "" {
		return nil, fault.New(syscall.EINVAL, "line %d: the text ends in the middle of a character", e.lines+1)
	}
	written, err := e.withLastLine(slices.Clone(e.finished))
	if err != nil {
		return nil, err
	}
	changes := Assignments{}
	for _, a := range e.withoutUnedited(written) {
		changes.put(a)
	}
	return changes.Changes(), nil
}

// withoutUnedited leaves out the lines that repeat those of Shown, if Shown is being written back, as by
// an editor. Otherwise saving the file would make every default the topic's own. A text is a write-back if
// it repeats most of the lines, or names every key. Any other text means each of its lines, which is how
// a default is pinned.
func (e *Edit) withoutUnedited(written []assignment) []assignment {
	shown := map[string]bool{}
	for line := range strings.Lines(e.Shown) {
		shown[strings.TrimSpace(line)] = true
	}
	var edited []assignment
	repeated := map[string]bool{}
	named := map[string]bool{}
	for _, a := range written {
		named[a.key] = true
		if shown[a.spelled] {
			repeated[a.key] = true
		} else {
			edited = append(edited, a)
		}
	}
	if 2*len(repeated) > len(shown) || len(named) >= len(shown) {
		return edited
	}
	return written
}

// withLastLine appends the unfinished line's assignment to list, if it has one.
func (e *Edit) withLastLine(list []assignment) ([]assignment, error) {
	line, err := withoutComment(string(e.unfinished))
	if err != nil {
		return nil, e.inLastLine(err)
	}
	line = strings.TrimSpace(line)
	if line == "" {
		return list, nil
	}
	check := e.Check
	if check == nil {
		check = Check
	}
	a, err := parseAssignment(check, line)
	if err != nil {
		return nil, e.inLastLine(err)
	}
	return append(list, a), nil
}

func (e *Edit) inLastLine(err error) error {
	return fault.New(fault.Errno(err), "line %d: %w", e.lines+1, err)
}

func withoutComment(line string) (string, error) {
	key, value, _ := strings.Cut(line, "=")
	key = strings.ToLower(strings.TrimSpace(key))
	if table[key].isVerbatim {
		return line, checkNoComment(key, value)
	}
	line, _, _ = strings.Cut(line, "#")
	return line, nil
}

// lastLineCanBeMended reports whether more bytes could make a setting of the unfinished line.
func (e *Edit) lastLineCanBeMended() bool {
	line := strings.TrimLeft(string(e.unfinished), " \t")
	keyPart, _, hasValue := strings.Cut(strings.ToLower(line), "=")
	key := strings.TrimSpace(keyPart)
	known := slices.Clone(spellings)
	for shown := range strings.Lines(e.Shown) { // A cluster also has settings that topicfs does not know.
		name, _, _ := strings.Cut(shown, "=")
		known = append(known, name)
	}
	switch {
	case !hasValue:
		begins := func(name string) bool { return strings.HasPrefix(name, keyPart) }
		return slices.Contains(known, key) || slices.ContainsFunc(known, begins)
	case table[key].isStoreWide:
		return false
	case table[key].isVerbatim:
		return true
	case slices.Contains(spellings, key) && len(line) <= maxValueLength: // A cluster takes longer lists.
		return someEndingCompletes(line)
	}
	return slices.Contains(known, key) // The cluster judges this setting, and can do so only once the value is whole.
}

// sampleValues are chosen so that the start of any valid value can be completed by a tail of one of them.
var sampleValues = slices.Concat(compressions, []string{
	"compact,delete", "delete,compact", "-1", "1e-1", "1.5KiB1KiB", "1.5d1s", "seconds", "minutes", "hours", "days", "weeks",
	"createtime", "logappendtime", "true", "false", EmptyList, "0:0", "3.0-IV1",
})

// someEndingCompletes tries the tails of sampleValues on a line, so that the grammar of values is stated
// only in the code that parses them.
func someEndingCompletes(line string) bool {
	for _, sample := range sampleValues {
		for cut := range len(sample) + 1 {
			for _, closingQuote := range []string{"", `"`, "'"} {
				if _, err := parseAssignment(checkGrammar, line+sample[cut:]+closingQuote); err == nil {
					return true
				}
			}
		}
	}
	return false
}
