//go:build !linux

package main

import "os"

func main() {
	_, _ = os.Stderr.WriteString("dockshim needs Linux\n")
	os.Exit(1)
}
