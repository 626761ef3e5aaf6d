//go:build integration

package parity

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var (
	statusKeys = []string{"Uid", "Gid", "Groups", "Umask", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs", "Seccomp", "Cpus_allowed_list"}
	// cgroupFiles are those of both versions. One that a node lacks is no fact.
	cgroupFiles = []string{
		"cpu.shares", "cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.weight", "cpu.max", "cpuset.cpus", "cpuset.mems", "pids.max",
		"memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "memory.max", "memory.swap.max", "memory.oom.group",
		"hugetlb.2MB.limit_in_bytes", "hugetlb.2MB.max",
	}
	sysctls = []string{
		"net/ipv4/ip_unprivileged_port_start", "net/ipv4/ping_group_range", "net/ipv4/ip_forward", "net/ipv6/conf/all/disable_ipv6",
		"net/core/somaxconn", "kernel/hostname", "kernel/domainname", "kernel/shm_rmid_forced",
	}
)

// process looks at a container's first process from the outside, and so needs nothing of its image.
func (o *observation) process(pid, podPID int) {
	proc := fmt.Sprintf("/proc/%d/", pid)
	read := func(name string) string { return testnode.ReadFile(o, proc+name) }
	// A start returns just before runc becomes the command.
	testnode.Eventually(o, func() error {
		return testnode.Is("whether the command runs", read("cmdline") != "" && !strings.HasPrefix(read("comm"), "runc:") && read("environ") != "", true)
	})
	o.identity("process", read("status"), read("limits"), read("environ"))
	o.facts["process.command"], o.facts["process.oom_score_adj"] = strings.ReplaceAll(read("cmdline"), "\x00", "|"), read("oom_score_adj")
	o.facts["process.folder"], _ = os.Readlink(proc + "cwd")
	stdin, _ := os.Readlink(proc + "fd/0")
	o.facts["process.stdin"], _, _ = strings.Cut(stdin, ":")

	for _, kind := range []string{"net", "ipc", "uts", "pid", "cgroup", "user"} {
		of := func(pid string) string {
			link, err := os.Readlink("/proc/" + pid + "/ns/" + kind)
			testnode.Must(o, err)
			return link
		}
		switch of(fmt.Sprint(pid)) {
		case of("self"):
			o.facts["namespace."+kind] = "host"
		case of(fmt.Sprint(podPID)):
			o.facts["namespace."+kind] = "pod"
		default:
			o.facts["namespace."+kind] = "own"
		}
	}
	o.mounts(read("mountinfo"))
	o.cgroups(read("cgroup"))
	devices, _ := os.ReadDir(proc + "root/dev")
	for _, device := range devices {
		o.facts["device."+device.Name()] = device.Type().String()
	}
}

// identity takes the texts of three files of /proc/PID.
func (o *observation) identity(prefix, status, limits, environ string) {
	for line := range strings.Lines(status) {
		if key, value, _ := strings.Cut(line, ":"); slices.Contains(statusKeys, key) {
			words := strings.Fields(value)
			if key == "Groups" {
				words = slices.Compact(words) // Naming a group twice grants nothing more.
			}
			o.facts[prefix+"."+key] = strings.Join(words, " ")
		}
	}
	for line := range strings.Lines(limits) {
		name, value, _ := strings.Cut(line, "  ")
		o.facts[prefix+".limit."+name] = strings.Join(strings.Fields(value), " ")
	}
	for variable := range strings.SplitSeq(strings.TrimSuffix(environ, "\x00"), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		o.facts[prefix+".env."+name] += "=" + value
	}
}

func (o *observation) mounts(table string) {
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(table), nil)
	testnode.Must(o, err)
	for _, m := range mounts {
		fact := m.FSType + " " + m.Options
		for peer := range strings.FieldsSeq(m.Optional) {
			kind, _, _ := strings.Cut(peer, ":")
			fact += " " + kind
		}
		for option := range strings.SplitSeq(m.VFSOptions, ",") {
			if strings.HasPrefix(option, "size=") && strings.HasPrefix(m.Options, "rw") {
				fact += " " + option
			}
		}
		// The two keep these files in folders of their own, which are on different kinds of disk.
		if m.Mountpoint == "/etc/hostname" || m.Mountpoint == "/etc/resolv.conf" {
			fact, _, _ = strings.Cut(m.Options, ",")
		}
		o.facts["mount."+m.Mountpoint] = fact
	}
}

func (o *observation) cgroups(memberships string) {
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		dir := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2])
		if _, err := os.Stat("/sys/fs/cgroup/unified"); err == nil && fields[1] == "" {
			dir = "/sys/fs/cgroup/unified" + fields[2]
		}
		o.facts["cgroup.path."+fields[1]] = fields[2]
		for _, name := range cgroupFiles {
			if text, err := os.ReadFile(dir + "/" + name); err == nil {
				o.facts["cgroup."+name] = string(text)
			}
		}
		rules, _ := os.ReadFile(dir + "/devices.list") // Only cgroup v1 shows them.
		for rule := range strings.Lines(string(rules)) {
			words := strings.Fields(rule)
			o.facts["cgroup.devices."+words[0]+" "+words[1]] = words[2]
		}
	}
}

// exec looks from the inside. Each part of its output ends in a form feed.
func (o *observation) exec(look string) {
	parts := []string{"cat /proc/$$/status", "cat /proc/$$/limits", "cat /proc/$$/environ", "pwd", "cat /proc/$$/oom_score_adj", look}
	names := []string{"", "", "", "exec.folder", "exec.oom_score_adj", "look"}
	for _, file := range []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"} {
		parts, names = append(parts, "stat -Lc '%a %u %g' "+file+"; cat "+file), append(names, "file."+file)
	}
	for _, name := range sysctls {
		parts, names = append(parts, "cat /proc/sys/"+name), append(names, "sysctl."+name)
	}
	script := "exec 2>&1\n" + strings.Join(parts, "\nprintf '\\f'\n") + "\ntrue"
	reply, err := o.cri.Runtime.ExecSync(o.Context(), &runtimeapi.ExecSyncRequest{ContainerId: o.containerID, Cmd: []string{"/bin/sh", "-c", script}, Timeout: 100})
	if !o.succeeds("ExecSync", err) {
		return
	}
	outputs := strings.Split(string(reply.GetStdout()), "\f")
	if len(outputs) != len(parts) {
		o.Fatalf("%s: the exec printed %q, and %q", o.cri.Conn.Target(), reply.GetStdout(), reply.GetStderr())
	}
	o.identity("exec", outputs[0], outputs[1], outputs[2])
	for i := 3; i < len(outputs); i++ {
		o.facts[names[i]] = outputs[i]
	}
}
