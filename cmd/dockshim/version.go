//go:build linux

package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// The Makefile sets these. Without it, Go's build information stands in.
var version, commit string

func describeVersion() string {
	version, commit := identify()
	return fmt.Sprintf("%s (commit %s)", version, commit)
}

// describeAsCRIDockerd has the shape that installers parse.
func describeAsCRIDockerd() string {
	version, commit := identify()
	return fmt.Sprintf("%s (%.7s)", strings.TrimPrefix(version, "v"), commit)
}

func identify() (builtVersion, builtCommit string) {
	builtVersion, builtCommit = "(devel)", "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		builtVersion = cmp.Or(info.Main.Version, builtVersion)
		// `go install` of an untagged commit knows it only as the end of a pseudo-version.
		if parts := strings.Split(builtVersion, "-"); len(parts) >= 3 {
			builtCommit = parts[len(parts)-1]
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				builtCommit = setting.Value
			}
		}
	}
	return cmp.Or(version, builtVersion), cmp.Or(commit, builtCommit)
}

func describeBuild() string {
	return fmt.Sprintf("dockshim %s\nbuilt with %s for %s/%s\n", describeVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
