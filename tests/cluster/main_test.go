// Package cluster tests --brokers against fake brokers, whose faults a test can stage.
package cluster

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
