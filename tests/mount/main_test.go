// Package mount tests what programs see when they read and write the files of a partition.
package mount

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
