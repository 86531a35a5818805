// Package topics tests the files that span a topic: merged reads, routed writes, keys and consume.
package topics

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
