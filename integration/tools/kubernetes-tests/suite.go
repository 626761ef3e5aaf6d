// Package suite only keeps the modules that Kubernetes' end-to-end tests need in go.mod.
package suite

import (
	// Both are built with go test -c.
	_ "k8s.io/kubernetes/test/e2e"
	_ "k8s.io/kubernetes/test/e2e_node"
)
