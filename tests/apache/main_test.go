// Package apache tests topicfs with Apache Kafka's own brokers and tools. All of it needs Java.
package apache

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m, stopSharedApache) }
