//go:build integration

package conformance

import "testing"

// exception is a group of specs that don't pass.
type exception struct {
	applies bool
	pattern string
	count   int
	// says is part of the message with which each spec fails or skips itself. Without it they are not run.
	says  string
	cause string
}

// exceptions is the one list of the specs that don't run or don't pass, and why.
func exceptions(t *testing.T) []exception {
	return []exception{
		{true, `(?i)benchmark`, 5, "", "benchmarks, which judge nothing"},
		{true, `AppArmor`, 9, "", "AppArmor profiles would be loaded into the host's kernel; make test-vm runs these"},
		{true, `NRI`, 13, "NRI socket not configured", "dockshim offers no NRI"},
		{true, `UserNamespaces`, 6, "no runtime handler found which supports user namespaces", "Docker has no user namespace per pod"},
		{true, `public image with digest`, 1, "not found", "it pulls a fixed digest, which only the public registry has"},
	}
}
