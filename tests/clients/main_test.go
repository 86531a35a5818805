// Package clients tests the listener with other people's Kafka clients, at their default settings.
// They need one `scripts/clients fetch`. With -control, the same tests run against Apache Kafka.
package clients

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
