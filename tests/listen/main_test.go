// Package listen tests --listen with kcat, franz-go and raw requests.
package listen

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
