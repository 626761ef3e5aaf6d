// Package suite only keeps the modules that Kubernetes' end-to-end tests need in go.mod.
package suite

import _ "k8s.io/kubernetes/test/e2e" // It is built with go test -c.
