// Package restart tests what open files and stored records survive: crashes, reloads and stops.
package restart

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
