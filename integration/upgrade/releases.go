// Package upgrade tests that today's dockshim keeps the promises of each earlier release: it takes over that
// release's pods, and still has its flags, subcommands, metrics and exported Go API.
//
// Each release is built from git history and asked what it has, so there are no lists to keep by hand.
package upgrade

// Release is a dockshim that people may be running.
type Release struct {
	Commit string
	// CanGoBack says that the release can also take over the pods that today's dockshim starts.
	CanGoBack bool
	// GoingBackNeeds has the flags with which today's dockshim must have started those pods.
	GoingBackNeeds []string
}

// Releases has a row for each release, oldest first. A row is never removed.
var Releases = []Release{
	{Commit: "8f345a0", CanGoBack: true, GoingBackNeeds: []string{"--pod-holder=pause"}},
}

// Tool is the name under which integration/tools/install provides the release, in the folders bin and src.
func (r Release) Tool() string { return "release-" + r.Commit }
