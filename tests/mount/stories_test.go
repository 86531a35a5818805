package mount

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	. "topicfs/tests/harness"
)

// TestStories runs ../testdata/*.txtar. A story has $MNT, $DATA and $P, which is
// $MNT/t/0, and these commands beside testscript's own:
//
//	need TOOL...            skip, or fail in CI, without these programs
//	golden                  set $GOLDEN to the directory of Kafka's sample logs
//	mount [FLAG...]         mount $DATA on $MNT
//	unmount
//	damaged                 the story leaves damage on purpose, so skip the last verify
//	enddaemon [SIGNAL]      wait for the daemon to exit, after sending it SIGNAL
//	[!] sh SCRIPT           run bash -eu
//	prints SCRIPT [LINE...] SCRIPT must succeed and print exactly these lines
//	refused SCRIPT PATTERN  SCRIPT must fail, with PATTERN on standard error
//	await SCRIPT            repeat SCRIPT until it succeeds
func TestStories(t *testing.T) { testscript.Run(t, StoryParams(t)) }
