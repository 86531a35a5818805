package settings

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Type is the type that Kafka gives a setting. The numbers are those of its protocol.
type Type int8

// These are the types that settings have.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Short   Type = 4
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// EmptyList spells a list with no items, as kafka-configs does. An empty value cannot, since it means the default.
const EmptyList = "[]"

// grammar is the values that a setting takes.
type grammar struct {
	typ     Type   // 0 if Kafka has no such values
	accepts string // describes the values, for messages
	// parse returns the value as it is kept and shown.
	parse       func(string) (canonical string, ok bool)
	least, most int64 // the bounds, if the value is a whole number
	// explain, if it is set, says what is wrong with a value that parse refuses.
	explain func(string) string
	// isVerbatim means that any character can be part of the value, so parse gets it with its quotes and any #.
	isVerbatim bool
}

// quantity is a kind of whole number.
type quantity struct {
	what      string
	withUnits func(string) (int64, bool) // nil if it has none
}

var (
	size  = quantity{"bytes, or a size such as 64MiB (units: KiB, MiB, GiB, TiB)", ParseBytes}
	span  = quantity{"milliseconds, or a time such as 7d or 2h30m (units: ms, s, m, h, d, w)", ParseMillis}
	count = quantity{what: "a whole number"}
)

func (q quantity) between(least, most int64) grammar {
	g := grammar{typ: Int, accepts: fmt.Sprintf("%s, from %d to %d", q.what, least, most), least: least, most: most}
	if most > math.MaxInt32 {
		g.typ = Long
	}
	g.parse = func(value string) (string, bool) {
		n, err := strconv.ParseInt(value, 10, 64)
		ok := err == nil
		if !ok && q.withUnits != nil {
			n, ok = q.withUnits(value)
		}
		return strconv.FormatInt(n, 10), ok && least <= n && n <= most
	}
	return g
}

// noting adds a remark to the description of the values.
func (g grammar) noting(remark string) grammar {
	g.accepts += "; " + remark
	return g
}

// except leaves out one value.
func (g grammar) except(refused string) grammar {
	parse := g.parse
	g.accepts += ", except " + refused
	g.parse = func(value string) (string, bool) {
		canonical, ok := parse(value)
		return canonical, ok && canonical != refused
	}
	return g
}

// oneOf takes its words in any case.
func oneOf(typ Type, words ...string) grammar {
	return grammar{typ: typ, accepts: "one of " + strings.Join(words, ", "), parse: func(value string) (string, bool) {
		i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, value) })
		if i < 0 {
			return "", false
		}
		return words[i], true
	}}
}

func matching(pattern string) func(string) (string, bool) {
	whole := regexp.MustCompile(`^(?:` + pattern + `)$`)
	return func(value string) (string, bool) { return value, whole.MatchString(value) }
}

// listOf keeps the items in their order, and drops repeats as Kafka does.
func listOf(accepts string, parseItem func(string) (string, bool)) grammar {
	return grammar{typ: List, accepts: accepts + ", or " + EmptyList + " for none", parse: func(value string) (string, bool) {
		if value == EmptyList {
			return value, true
		}
		var items []string
		seen := map[string]bool{}
		for item := range strings.SplitSeq(value, ",") {
			item, ok := parseItem(strings.TrimSpace(item))
			if !ok {
				return "", false
			}
			if !seen[item] {
				seen[item] = true
				items = append(items, item)
			}
		}
		return strings.Join(items, ","), true
	}}
}

var (
	compressions = []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"}

	boolean       = oneOf(Boolean, "true", "false")
	ratio         = grammar{typ: Double, accepts: "a number from 0 to 1", parse: parseRatio}
	policies      = listOf(`"delete", "compact" or "compact,delete"`, oneOf(String, "compact", "delete").parse)
	replicas      = listOf("* or a list of PARTITION:BROKER", matching(`\*|\d+:\d+`))
	formatVersion = grammar{typ: String, accepts: "a version of Kafka, such as 2.8 or 3.0-IV1", parse: matching(`\d+(\.\d+)+(-IV\d+)?`)}

	plainDecimal = regexp.MustCompile(`^\d+(\.\d+)?([eE]-\d+)?$`)
)

// parseRatio keeps a plain number as it is spelled, so that a tool which compares texts sees no change.
func parseRatio(value string) (string, bool) {
	n, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsNaN(n) || n < 0 || n > 1 {
		return "", false
	}
	if plainDecimal.MatchString(value) {
		return value, true
	}
	return formatRatio(math.Abs(n)), true // Otherwise -0 would be printed with its sign.
}

func formatRatio(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
