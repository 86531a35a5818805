// Package cleaning tests retention, compaction, the disk budget and a full disk.
package cleaning

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
