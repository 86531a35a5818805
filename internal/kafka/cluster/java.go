package cluster

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"

	javaproperties "github.com/magiconair/properties"
)

// Java's clients and librdkafka have files of their own, which differ in some keys and in syntax: only
// Java's have escapes, continued lines, and other separators than "=".

var (
	javaKey       = regexp.MustCompile(`(?m)^\s*(sasl\.jaas\.config|ssl\.truststore\.|ssl\.keystore\.(type|key|certificate))`)
	librdkafkaKey = regexp.MustCompile(`(?m)^\s*(sasl\.(username|password|mechanisms)|ssl\.(ca|certificate|key)\.location|enable\.ssl\.)`)
	comment       = regexp.MustCompile(`(?m)^\s*[#!].*`)
	// javaEscape matches what Properties.store writes, and a continued line.
	javaEscape = regexp.MustCompile(`\\([\\:=#! ]|u[0-9a-fA-F]{4}|\n)`)

	jaasLogin  = regexp.MustCompile(`(?s)^[\w.]+\.(?:Plain|Scram)LoginModule\s+\w+((?:\s+` + jaasOption.String() + `)*)\s*;\s*$`)
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// isJavas goes by the keys. If they do not tell, it goes by whether Java could have written the file.
func isJavas(text string) bool {
	text = comment.ReplaceAllString(text, "")
	if javaKey.MatchString(text) {
		return true
	}
	return !librdkafkaKey.MatchString(text) && !strings.ContainsFunc(javaEscape.ReplaceAllString(text, ""), func(r rune) bool { return r == '\\' || r > unicode.MaxASCII })
}

// continues reports whether a line ends in a backslash that is not itself escaped.
func continues(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}

// parseJavaEntry takes one key and its value, which may span lines. Like Kafka's tools, it reads Latin-1.
func parseJavaEntry(entry string) (key, value string, ok bool) {
	loader := javaproperties.Loader{Encoding: javaproperties.ISO_8859_1, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(entry + "\n\n"))
	if err != nil || parsed.Len() != 1 || !strings.ContainsAny(strings.TrimSpace(entry), "=: \t") {
		return "", "", false
	}
	key = parsed.Keys()[0]
	return key, parsed.Map()[key], true
}

// jaasAccount returns the account in a value of sasl.jaas.config.
func jaasAccount(config property) (user, password string, err error) {
	login := jaasLogin.FindStringSubmatch(config.value)
	if login == nil {
		return "", "", config.refuse(`it must be a PlainLoginModule or ScramLoginModule, as in: MODULE required username="…" password="…";`)
	}
	options := map[string]string{}
	for _, option := range jaasOption.FindAllStringSubmatch(login[1], -1) {
		value := option[2]
		if value[0] == '"' || value[0] == '\'' {
			value = jaasEscape.ReplaceAllStringFunc(value[1:len(value)-1], func(escape string) string {
				return cmp.Or(map[string]string{`\n`: "\n", `\r`: "\r", `\t`: "\t"}[escape], escape[1:])
			})
		}
		options[option[1]] = value
	}
	if options["tokenauth"] == "true" {
		return "", "", config.refuse("topicfs cannot log in with a delegation token")
	}
	return options["username"], options["password"], nil
}
