// Package holder starts the process that keeps a pod's namespaces alive, in place of a pause container.
//
// dockshim starts the shim binary in the new namespaces, and puts it in the pod's cgroup. The program then gives
// up all that it has, and becomes a sleeper: two dozen machine instructions that wait for a signal. So a container that
// shares its PID namespace finds nothing behind /proc/1, not even our program, and a pod pays for no Go runtime,
// whose threads would count against its limit on processes. Every pod has a holder, even if its containers share no PID
// namespace: one path then serves every mode, and the pod has a pid, which cAdvisor and security agents need.
package holder

import specs "github.com/opencontainers/runtime-spec/specs-go"

// Name is the name under which the shim binary plays this role.
const Name = "dockshim-holder"

// Spec describes a holder.
type Spec struct {
	// Namespaces are those that the pod doesn't share with the node.
	Namespaces []specs.LinuxNamespaceType
	// UIDs and GIDs are the mappings of its user namespace, if it has one.
	UIDs, GIDs specs.LinuxIDMapping

	// The names are set unless they are empty.
	Hostname, Domainname string
	// Sysctls belong to the pod's IPC or user namespace, or hold ids of the latter. Each is named by its path under /proc/sys.
	Sysctls map[string]string
	// GVisorSysctls are all of a gVisor pod's, by their dotted names. They are for its sandbox's kernel.
	GVisorSysctls map[string]string `json:"-"`
	UID, GID      uint32
}
