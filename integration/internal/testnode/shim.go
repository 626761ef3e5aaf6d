package testnode

import (
	"os/exec"
	"slices"
)

// The node's pod network: a bridge with host ports and bandwidth limits, where dockshim looks by default.
const (
	// CNIBinDir is the node's own, so a test may add a plugin to it.
	CNIBinDir     = "/opt/cni/bin"
	CNIConfigFile = "/etc/cni/net.d/10-pods.conflist"
	// CNILeaseDir holds a file named after each address in use.
	CNILeaseDir = "/var/lib/cni/networks/pods"
	CNIConfig   = `{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [
    {
      "type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": true, "hairpinMode": true,
      "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/16"}]], "routes": [{"dst": "0.0.0.0/0"}]}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}},
    {"type": "bandwidth", "capabilities": {"bandwidth": true}}
  ]
}
`
)

// Shim is the node's dockshim. Its log is /var/log/dockshim.log.
type Shim struct {
	*Process
	cri   *CRI
	flags []string
}

// Launch starts dockshim with the Config's flags and then these, and doesn't wait for it.
func (s *Shim) Launch(t T, flags ...string) {
	t.Helper()
	s.cri.Watch(t)
	if UsesPlain() && slices.Contains(flags, "--pod-holder=process") { // Only a pod with a monitor can have one.
		flags = append([]string{"--pod-monitor=true"}, flags...)
	}
	s.Process = StartProcess(t, "dockshim", exec.Command(Binary, slices.Concat(s.flags, flags)...))
}

// Start is Launch, followed by a wait until the runtime is ready.
func (s *Shim) Start(t T, flags ...string) {
	t.Helper()
	s.Launch(t, flags...)
	s.Await(t, s.cri.Ready)
}

// StartWithOnly is Start without the Config's flags.
func (s *Shim) StartWithOnly(t T, flags ...string) {
	t.Helper()
	s.cri.Watch(t)
	s.Process = StartProcess(t, "dockshim", exec.Command(Binary, flags...))
	s.Await(t, s.cri.Ready)
}

// Restart stops dockshim, if it is running, and starts it.
func (s *Shim) Restart(t T, flags ...string) {
	t.Helper()
	s.Stop(t)
	s.Start(t, flags...)
}

// Use restarts dockshim with more flags, and without them when the test ends.
func (s *Shim) Use(t T, flags ...string) {
	t.Helper()
	t.Cleanup(func() { s.Restart(t) })
	s.Restart(t, flags...)
}
