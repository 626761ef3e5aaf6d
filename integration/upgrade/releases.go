// Package upgrade tests that today's dockshim keeps the promises of each earlier release: it takes over that
// release's pods, and still has its flags, subcommands and metrics.
//
// Each release is built from git history and asked what it has, so there are no lists to keep by hand.
package upgrade

// Release is a dockshim that people may be running.
type Release struct {
	Commit string
}

// Releases has a row for each release, oldest first. A row is never removed.
var Releases = []Release{
	{Commit: "8f345a0"},
	{Commit: "fa87c66"},
}

// Tool is the name under which integration/tools/install provides the release, in the folders bin and src.
func (r Release) Tool() string { return "release-" + r.Commit }
