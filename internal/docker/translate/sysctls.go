package translate

import (
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/holder"
)

const (
	domainSysctl = "kernel.domainname"
	// pingGroupsSysctl is the one sysctl of a pod whose value holds ids. The kernel reads them in the writer's user namespace.
	pingGroupsSysctl = "net.ipv4.ping_group_range"
)

// ipcSysctls belong to an IPC namespace, as do those under fs.mqueue.
var ipcSysctls = []string{
	"kernel.msgmax", "kernel.msgmnb", "kernel.msgmni", "kernel.sem",
	"kernel.shmall", "kernel.shmmax", "kernel.shmmni", "kernel.shm_rmid_forced",
}

var swapSeparators = strings.NewReplacer(".", "/", "/", ".")

// dotted spells a sysctl with dots between its parts. As in sysctl.d(5), the first separator tells the spelling, and
// the other one stands for a dot within a part: net/ipv4/conf/eth0.7/arp_ignore is net.ipv4.conf.eth0/7.arp_ignore.
func dotted(name string) string {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '/' {
		return swapSeparators.Replace(name)
	}
	return name
}

// podSysctls are a pod's sysctls, by their dotted names.
func podSysctls(config *runtimeapi.PodSandboxConfig) map[string]string {
	sysctls := map[string]string{}
	for name, value := range config.GetLinux().GetSysctls() {
		sysctls[dotted(name)] = value
	}
	return sysctls
}

func checkSysctls(sysctls map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(sysctls)) {
		if other, twice := sysctls[dotted(name)]; twice && other != sysctls[name] {
			return invalid("linux.sysctls["+name+"]", "is also given as %s, with another value", dotted(name))
		}
	}
	return nil
}

// NetworkSysctls are those of a pod's sysctls that must wait for CNI, since they may name its
// interfaces. On the host's network there are none: they are refused with the others.
func NetworkSysctls(config *runtimeapi.PodSandboxConfig) map[string]string {
	options := config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	if options.GetNetwork() == nodeMode {
		return nil
	}
	sysctls := podSysctls(config)
	maps.DeleteFunc(sysctls, func(name, _ string) bool { return !strings.HasPrefix(name, "net.") })
	if OwnUsers(options) { // The holder sets it, from inside the user namespace.
		delete(sysctls, pingGroupsSysctl)
	}
	return sysctls
}

// HolderNetworkSysctls are NetworkSysctls, over the defaults that both Docker and containerd give a pause container.
func HolderNetworkSysctls(config *runtimeapi.PodSandboxConfig) map[string]string {
	sysctls := map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}
	// A user namespace lacks most of this range.
	if !OwnUsers(config.GetLinux().GetSecurityContext().GetNamespaceOptions()) {
		sysctls[pingGroupsSysctl] = "0 2147483647"
	}
	maps.Copy(sysctls, NetworkSysctls(config))
	return sysctls
}

// startSysctls are those that the holder, of either kind, gets when it starts.
func startSysctls(config *runtimeapi.PodSandboxConfig) map[string]string {
	sysctls := podSysctls(config)
	for name := range NetworkSysctls(config) {
		delete(sysctls, name)
	}
	return sysctls
}

// setHolderSysctls does for a holder what runc does for a pause container: it refuses any that would change the node.
func setHolderSysctls(spec *holder.Spec, config *runtimeapi.PodSandboxConfig) error {
	sysctls := startSysctls(config)
	spec.Sysctls = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(sysctls)) {
		switch kind, field := sysctlNamespace(name), "linux.sysctls["+name+"]"; {
		case kind == "":
			return invalid(field, "not in a separate kernel namespace")
		case !slices.Contains(spec.Namespaces, kind):
			return invalid(field, "not allowed in the host %s namespace", kind)
		case name == domainSysctl:
			spec.Domainname = sysctls[name]
		default:
			spec.Sysctls[swapSeparators.Replace(name)] = sysctls[name]
		}
	}
	return nil
}

// sysctlNamespace is empty for a sysctl that the whole node shares, and for a name that could lead to one.
func sysctlNamespace(name string) specs.LinuxNamespaceType {
	switch {
	case strings.Contains(name, "//") || strings.Contains(name, ".."):
		return ""
	case strings.HasPrefix(name, "net."):
		return specs.NetworkNamespace
	case name == domainSysctl:
		return specs.UTSNamespace
	case slices.Contains(ipcSysctls, name) || strings.HasPrefix(name, "fs.mqueue."):
		return specs.IPCNamespace
	case strings.HasPrefix(name, "user."):
		return specs.UserNamespace
	}
	return ""
}
