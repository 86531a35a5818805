package clientconfig

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"

	javaproperties "github.com/magiconair/properties"

	"topicfs/internal/syntax/charset"
)

// There are two syntaxes. librdkafka's has a key=value on each line, and takes the value as it stands.
// Java's also has escapes, continued lines, and ":" or a space after a key. The keys say which a file is in.
// Where they do not, and that matters to a value, the file is refused.

// These are the beginnings of the keys that only one of the two clients has.
var (
	javaKeys       = []string{"sasl.jaas.config", "ssl.truststore.", "ssl.keystore.type", "ssl.keystore.key", "ssl.keystore.certificate"}
	librdkafkaKeys = []string{"sasl.username", "sasl.password", "sasl.mechanisms", "ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "enable.ssl."}
)

var (
	aliases    = map[string]string{"sasl.mechanisms": "sasl.mechanism", "delivery.timeout.ms": "message.timeout.ms"}
	toNewlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// source is a client's file, cut into lines.
type source struct {
	lines []string
	// javaEncoding is Latin-1, in which Kafka's tools read the file, unless a BOM says that it is Unicode.
	javaEncoding javaproperties.Encoding
	files        Files
}

func parseProperties(file []byte, files Files) (properties, error) {
	text := charset.Decode(file)
	s := source{lines: strings.Split(toNewlines.Replace(string(text)), "\n"), javaEncoding: javaproperties.ISO_8859_1, files: files}
	if !bytes.Equal(text, file) {
		s.javaEncoding = javaproperties.UTF8
	}
	switch {
	case s.hasKey(javaKeys):
		return s.parse(s.javaEntry)
	case s.hasKey(librdkafkaKeys):
		return s.parse(s.librdkafkaEntry)
	}
	ps, err := s.parse(s.librdkafkaEntry)
	if err != nil { // Only Java has lines of any other form.
		return s.parse(s.javaEntry)
	}
	for _, p := range ps.inOrder() {
		if strings.Contains(p.value, `\`) && (p.key == "client.id" || securityKey.MatchString(p.key)) {
			return nil, p.refuse("the value is ambiguous: Java takes its backslash for an escape and librdkafka does not, and no key says whose file this is; " +
				"with TLS, add ssl.truststore.type=JKS for Java or enable.ssl.certificate.verification=true for librdkafka, or else do without the backslash")
		}
	}
	return ps, nil
}

func (s source) hasKey(keys []string) bool {
	return slices.ContainsFunc(s.lines, func(line string) bool { return startsWithKey(line, keys) })
}

func startsWithKey(line string, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(strings.TrimSpace(line), key) })
}

// entryReader reads the property that starts at lines[first], and returns how many lines that takes. The
// key is empty if the line has no property.
type entryReader func(first int) (key, value string, lines int, err error)

func (s source) parse(readEntry entryReader) (properties, error) {
	ps := properties{}
	for i := 0; i < len(s.lines); {
		line := strings.TrimSpace(s.lines[i])
		p := property{line: i + 1, files: s.files}
		if strings.Contains(line, "\x00") {
			return nil, p.refuse("it has a NUL byte, so it is binary, or UTF-16 with no BOM at the file's start; save the file as UTF-8")
		}
		if line == "" || line[0] == '#' || line[0] == '!' {
			i++
			continue
		}
		key, value, lines, err := readEntry(i)
		if err != nil {
			return nil, err
		}
		if key == "" || strings.ContainsAny(key, " \t:") {
			return nil, p.refuse("it is not of the form key=value")
		}
		p.key = key
		p.value = strings.TrimSpace(value)
		ps[cmp.Or(aliases[key], key)] = p
		i += lines
	}
	return ps, nil
}

func (s source) librdkafkaEntry(first int) (key, value string, lines int, err error) {
	key, value, found := strings.Cut(s.lines[first], "=")
	if !found {
		return "", "", 1, nil
	}
	return strings.TrimSpace(key), value, 1, nil
}

func (s source) javaEntry(first int) (key, value string, lines int, err error) {
	lines = 1
	for first+lines < len(s.lines) && continues(s.lines[first+lines-1]) {
		lines++
	}
	entry := strings.Join(s.lines[first:first+lines], "\n")
	loader := javaproperties.Loader{Encoding: s.javaEncoding, DisableExpansion: true}
	parsed, syntaxErr := loader.LoadBytes([]byte(entry + "\n\n")) // Its message is not shown, as it may quote a secret.
	if syntaxErr != nil || parsed.Len() != 1 || !strings.ContainsAny(strings.TrimSpace(entry), "=: \t") {
		return "", "", lines, nil
	}
	key = parsed.Keys()[0]
	if startsWithKey(key, librdkafkaKeys) && strings.ContainsFunc(entry, isSpecialToJava) {
		return "", "", 0, property{key: key, line: first + 1}.refuse("the value is ambiguous: the key is librdkafka's, but the file is in Java's syntax, " +
			"where a backslash or a character beyond ASCII means something else; use the keys of only one of the two")
	}
	return key, parsed.Map()[key], lines, nil
}

func isSpecialToJava(r rune) bool { return r == '\\' || r > unicode.MaxASCII }

// continues reports whether a line ends in a backslash that is not itself escaped.
func continues(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}
