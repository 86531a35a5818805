package mount

import (
	"strings"
	"testing"

	. "topicfs/tests/harness"
)

func TestRepairFromTheCommandLine(t *testing.T) {
	for _, path := range []string{"data", "data/t-0"} {
		s := Mounted(t)
		s.Sh(`for word in one two six; do echo $word >> "$P/log"; done; sync "$P/log"
			printf X | dd of="$DATA/t-0/00000000000000000000.log" bs=1 seek=139 conv=notrunc`)
		want := func(script string, parts ...string) {
			t.Helper()
			said := s.Sh(script+` 2>&1 && echo "exit 0" || echo "exit $?"`, path)
			for _, part := range parts {
				if !strings.Contains(said, part) {
					t.Errorf("%s does not say %q:\n%s", script, part, said)
				}
			}
		}
		want(`topicfs verify --repair "$1"`, "unmount it first", "exit 1")
		s.Unmount()
		want(`topicfs verify --repair missing`, "does not exist", "exit 1")
		want(`topicfs verify --repair data/t-0/*.log`, "neither", "exit 1")
		want(`topicfs verify "$1"`, "damaged: 1 problem", "exit 1")
		want(`topicfs verify "$1" --repair`, "repair: ", "offsets 1 to 1 are lost", ".damaged\nok: ", "2 records", "exit 0")
		s.Sh(`grep -q tXo data/t-0/*.damaged`)
		s.Mount()
		AppendTo(t, s.Path("log"), "ten\n")
		WantFile(t, s.Path("log"), "one\nsix\nten\n")
		WantFile(t, s.Path("@3"), "ten\n")
	}
}
