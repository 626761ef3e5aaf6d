// Containerd-shim-dockshim-v1 is the shim binary that runs on dockshim's behalf, where dockshim itself would
// be too slow to start. The name that it is run under chooses its role.
package main
