// Package name parses the names under which a partition's records are read,
// such as log.follow, @100..200 and @ts=-10m.jsonl.
package name

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/sys/fault"
)

const grammar = "names are log[.FORMAT][.follow], @FROM[..TO][.FORMAT][.follow] and @POINT.offset, where each point is " +
	pointForms + ", and TO may be +COUNT, or after a time +LENGTH"

// Name says which records to show, and how.
type Name struct {
	Log        bool   // log[...] rather than @...
	From       Point  // Start for log
	To         *Point // nil if the range is open
	Format     string // "" for plain text
	Follow     bool
	OffsetOnly bool // @POINT.offset
}

// Parse parses a file name whose FORMAT, if it has one, is among formats. Times are read as by
// instant.Parse. It fails with ENOENT, giving the grammar.
func Parse(s string, now time.Time, formats []string) (Name, error) {
	n, err := parse(s, now, formats)
	if err == nil {
		return n, nil
	}
	known := "there is no FORMAT but plain text"
	if len(formats) > 0 {
		known = "FORMAT is one of " + strings.Join(formats, ", ")
	}
	return Name{}, fault.New(syscall.ENOENT, "no file %q: %w; %s; %s", s, err, grammar, known)
}

func parse(s string, now time.Time, formats []string) (n Name, err error) {
	if s != "log" && !strings.HasPrefix(s, "log.") && !strings.HasPrefix(s, "@") {
		return n, errors.New("it is neither log nor an @ name")
	}
	s, err = n.cutSuffixes(s, formats)
	if err != nil {
		return n, err
	}
	points, isRange := strings.CutPrefix(s, "@")
	from, to, bounded := strings.Cut(points, "..")
	if n.OffsetOnly && (!isRange || bounded || n.Follow || n.Format != "") {
		return n, errors.New(".offset goes straight after a single @POINT")
	}
	if !isRange {
		if s != "log" {
			return n, fmt.Errorf("unknown suffix %q", s[len("log"):])
		}
		n.Log = true
		n.From = Point{Kind: Start}
		return n, nil
	}
	n.From, err = parsePoint(from, now)
	if err != nil || !bounded {
		return n, err
	}
	end, err := parseTo(n.From, from, to, now)
	n.To = &end
	return n, err
}

// cutSuffixes notes the suffixes of s in n, and returns what comes before them.
func (n *Name) cutSuffixes(s string, formats []string) (string, error) {
	s, n.OffsetOnly = strings.CutSuffix(s, ".offset")
	s, n.Follow = strings.CutSuffix(s, ".follow")
	if rest, word := cutWord(s); word != "" && slices.Contains(formats, word) {
		s, n.Format = rest, word
	}
	switch _, word := cutWord(s); {
	case word == "" || !isReserved(word) && strings.Contains(s[max(0, strings.LastIndex(s, "..")):], "cursor="):
		return s, nil
	case word == "follow" || word == "offset" || slices.Contains(formats, word):
		return "", fmt.Errorf("suffix %q is out of place", "."+word)
	default:
		return "", fmt.Errorf("unknown suffix %q", "."+word)
	}
}

// cutWord splits off a last ".word". The dot of a fraction is followed by a
// digit, and that of a range follows another dot, so neither starts a word.
func cutWord(s string) (rest, word string) {
	dot := strings.LastIndexByte(s, '.')
	if dot < 1 || dot == len(s)-1 || s[dot-1] == '.' || !isLetter(rune(s[dot+1])) {
		return s, ""
	}
	return s[:dot], s[dot+1:]
}

// Changes is the stream, in a local topic, that says which partitions have changed.
const Changes = ".changes"

// MemberPrefix begins the name of the file, in a cluster's topic, that joins a consumer group. The name of
// the group's cursors follows it.
const MemberPrefix = "member="
