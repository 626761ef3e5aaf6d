//go:build !linux

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "dockshim needs Linux: it works with cgroups and network namespaces")
	os.Exit(1)
}
