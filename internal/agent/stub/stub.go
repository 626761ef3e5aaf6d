// Package stub is the program that containerd runs in place of a shim, for the tasks that package cadvisor makes.
// It tells containerd where dockshim listens, and exits. It imports next to nothing, since it runs twice for each container.
package stub

import (
	"os"
	"strings"
)

const (
	// Program is the name of the shim binary, which is installed beside dockshim.
	Program = "containerd-shim-dockshim-v1"

	// Dir holds Link and Socket.
	Dir = "/run/dockshim/cadvisor"
	// Link leads to a program, and gives it this role by its name.
	Link = Dir + "/" + name
	name = "dockshim-task-stub"
	// Socket is where dockshim serves the tasks.
	Socket = Dir + "/tasks.sock"
)

// init plays the role and exits, if this process was started through Link. A package with so few imports is set up
// early, which spares the process the set-up of all the others.
func init() {
	if !strings.HasSuffix("/"+os.Args[0], "/"+name) {
		return
	}
	// The other commands, delete and -info, expect a protobuf message, and no output is an empty one.
	if os.Args[len(os.Args)-1] == "start" {
		if _, err := os.Stdout.WriteString("unix://" + Socket); err != nil {
			os.Exit(1)
		}
	}
	os.Exit(0)
}
