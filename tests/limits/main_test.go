// Package limits tests the daemon under large, many and racing requests, and bounds its memory.
package limits

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
