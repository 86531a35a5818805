// Package releases holds the program to the data and the views of each pinned release.
package releases

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
