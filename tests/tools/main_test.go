// Package tools tests loggers, shippers and watchers on a mount, and the recipes in docs/recipes.md.
package tools

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
