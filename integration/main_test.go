//go:build integration

// Package integration tests the built dockshim against real Docker, CNI plugins and crictl.
package integration

import (
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var node = testnode.New(testnode.Config{})

func TestMain(m *testing.M) { node.Main(m) }
