package settings

import (
	"strings"
	"testing"
)

// editInPieces writes text to a config file two bytes at a time.
func editInPieces(text string) (map[string]string, error) {
	var e Edit
	for ; text != ""; text = text[min(2, len(text)):] {
		if err := e.Write([]byte(text[:min(2, len(text))])); err != nil {
			return nil, err
		}
	}
	return e.Changes()
}

func TestPatternIsKeptExactlyAndCanBeWrittenBack(t *testing.T) {
	for value, want := range map[string]string{
		`^\d{4}-\d\d (INFO|WARN)`: `^\d{4}-\d\d (INFO|WARN)`,
		` ^level=[a-z]{4,5} `:     `^level=[a-z]{4,5}`,
		`^\d+#\d+`:                `^\d+#\d+`,
		`#`:                       `#`,
		`^C:\\`:                   `^C:\\`,
		`"^INFO "`:                `^INFO `,
		`'^a #b'`:                 `^a #b`,
		`"^a\ "`:                  `^a\ `,
		`'"level"'`:               `"level"`,
		`^\{"é`:                   `^\{"é`,
	} {
		line := "Multiline.Start=" + value
		_, fromFlag, flagErr := parseOne(line)
		changes, err := editInPieces(line + "\r\n")
		if err != nil || flagErr != nil || fromFlag != changes[MultilineStart] {
			t.Errorf("%s gave %q, %v in a file, and %q, %v in --set", value, changes, err, fromFlag, flagErr)
			continue
		}
		printed := string(Format(Resolve(changes).Shown(changes)))
		again, err := editInPieces(printed)
		if got := Resolve(again).MultilineStart; err != nil || got == nil || got.String() != want {
			t.Errorf("%s came back as %v, %v; want %s", value, got, err, want)
		}
	}
}

func TestEmptyPatternIsTheDefault(t *testing.T) {
	for _, value := range []string{"", " ", `""`} {
		changes, err := editInPieces("multiline.start=" + value)
		if got, isSet := changes[MultilineStart]; err != nil || !isSet || got != "" {
			t.Errorf("%q gave %q, %v", value, changes, err)
		}
		if got := Resolve(map[string]string{MultilineStart: "^a"}, changes).MultilineStart; got.String() != "^a" {
			t.Errorf("%q hid the default with %v", value, got)
		}
	}
}

func TestBadPatternIsRefused(t *testing.T) {
	for value, words := range map[string]string{
		`^[0-9`:          `missing closing ] in "[0-9"`,
		`^(?!\s)`:        "unsupported Perl syntax",
		`^\d # a date`:   "whether # starts a comment",
		`"^\d" # a date`: "whether # starts a comment",
		"\xff":           "invalid UTF-8",
	} {
		_, err := editInPieces("multiline.start=" + value + "\n")
		wantRefusal(t, value, err, words)
	}
	long := "multiline.start=" + strings.Repeat("a", 9000)
	wantRefusal(t, "a long one", new(Edit).Write([]byte(long+"\n")), "over 8192 bytes")
	_, _, err := parseOne("multiline.start=a\nretention.ms=1")
	wantRefusal(t, "a newline", err, "on one line")
}
