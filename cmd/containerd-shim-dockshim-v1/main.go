// Containerd-shim-dockshim-v1 is the small program that containerd runs on dockshim's behalf.
// The name that it is run under chooses its role.
package main

import (
	"os"

	"github.com/dockshim/dockshim/internal/stub"
)

func main() {
	stub.Main()
	_, _ = os.Stderr.WriteString(stub.Program + " is a part of dockshim, which has containerd run it. It is not for use by hand.\n")
	os.Exit(2)
}
