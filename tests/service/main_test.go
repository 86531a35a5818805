// Package service tests mounting: as another user, from fstab, under systemd and in namespaces.
package service

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestMain(m *testing.M) { Main(m) }
