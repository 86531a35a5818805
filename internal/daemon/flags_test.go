package daemon

import (
	"strings"
	"testing"
)

func TestTopicsCanOnlyWiden(t *testing.T) {
	for change, want := range map[string]bool{
		">": true, "a>": true, "a>a": true, "a>b a": true, "a b>*": true, ">*": true,
		">a": false, "a>b": false, "a b>a": false, "*>a": false,
	} {
		old, next, _ := strings.Cut(change, ">")
		if got := keepsPatterns(strings.Fields(old), strings.Fields(next)); got != want {
			t.Errorf("%q gave %t", change, got)
		}
	}
}

func TestFlagOfALaterReleaseIsRefusedByName(t *testing.T) {
	_, err := new(Config).changedBy(Change{Flags: []string{"novelty"}})
	if err == nil || !strings.Contains(err.Error(), "does not know --novelty") {
		t.Errorf("the change gave %v", err)
	}
}
