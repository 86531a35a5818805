package settings

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

// pattern is the grammar of a regular expression. Its canonical form has quotes wherever a config file
// would otherwise read it as something else, so what is printed can be written back.
var pattern = grammar{
	accepts:    `a regular expression in RE2's syntax, such as ^\d{4}-`,
	isVerbatim: true,
	parse:      parsePattern,
	explain:    explainPattern,
}

var commentStart = regexp.MustCompile(`\s#`)

func parsePattern(value string) (string, bool) {
	source := withoutQuotes(value)
	if value == "" || explainPattern(value) != "" {
		return "", false
	}
	if source != strings.TrimSpace(source) || isQuoted(source) || commentStart.MatchString(source) {
		return `"` + source + `"`, true
	}
	return source, true
}

// explainPattern says what is wrong with a value, or returns "".
func explainPattern(value string) string {
	if strings.ContainsAny(value, "\r\n") {
		return "it must be on one line"
	}
	_, err := regexp.Compile(withoutQuotes(value))
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return fmt.Sprintf("%s in %.80q", bad.Code, bad.Expr)
	}
	return ""
}

// checkNoComment refuses a verbatim value in a config file if its end might be meant as a comment.
func checkNoComment(key, value string) error {
	if commentStart.MatchString(value) && !isQuoted(strings.TrimSpace(value)) {
		return fault.New(syscall.EINVAL, "cannot tell whether # starts a comment or is part of %s; give a comment a line of its own, or put the whole value in quotes", key)
	}
	return nil
}

func setMultilineStart(s *Settings, value string) {
	s.MultilineStart, _ = regexp.Compile(withoutQuotes(value)) // A canonical value compiles.
}
