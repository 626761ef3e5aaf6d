//go:build integration

package parity

// differences are all the ways in which dockshim is known to differ from containerd. docs/features.md shows them.
var differences = []difference{
	{
		what: "A line break inside a DNS option", containerd: "Adds a line to `resolv.conf`", dockshim: "Refused. One at the end is dropped",
		why: "No field may add a line to a file",
		excuses: []excuse{
			{"dns-option-with-a-second-line", outcome, "runs", "RunPodSandbox fails"},
			{"dns-option-ending-in-a-newline", "file./etc/resolv.conf", ".*ndots:2\n\n", ".*ndots:2\n"},
		},
	},
	{
		what: "Capabilities on Docker 20.10", containerd: "All that the runtime has",
		dockshim: "Never `BPF`, `PERFMON` or `CHECKPOINT_RESTORE`. A privileged container fails if dockerd lacks any other", why: "That Docker has a fixed list",
		oldDocker: true,
		excuses: []excuse{
			{shape: "caps-recent|caps-add-all|privileged.*|device-privileged|mount-shared", fact: `\w+\.Cap(Bnd|Eff|Prm)`, ours: `000000[0-3].*`},
			{"privileged.*|device-privileged|mount-shared", outcome, "runs", "StartContainer fails"},
		},
	},
	{
		what: "A probe whose command can't start", containerd: "`ExecSync` fails, and the kubelet ignores the probe", dockshim: "Exit code 126 or 127, so the probe fails",
		why:     "A probe that can't run must not pass",
		excuses: []excuse{{"probe-missing", "probe", "error true.*", `error false, code 12[67], output ""`}},
	},
	{
		what: "A log line that ends in CR LF", containerd: "Loses the CR", dockshim: "Keeps it", why: "Logs hold the bytes that were written",
		excuses: []excuse{{"exit-on-a-terminal", "log", "out\nerr", "out\r\nerr"}},
	},
	{
		what: "Mounts other than the one that asks for propagation", containerd: "Shared too, beside a bidirectional one",
		dockshim: "Private. An image's `VOLUME`, and on Docker 20.10 the root, is a slave", why: "Docker's choice. Neither reaches the node",
		excuses: []excuse{{"mount-shared", `mount\./(dev|etc|proc|sys).*`, ".* shared.*", ""}, {"", "mount./(var/www|tmp)?", `\w+ r[ow],relatime`, `\w+ r[ow],relatime master`}},
	},
	{
		what: "`/dev/shm`, and a mounted part of `/proc`, with runc 1.1", containerd: "Lose `nosuid`, `nodev` and `noexec`", dockshim: "Keep them",
		why: "That runc binds them without a remount. To run code from `/dev/shm`, mount an `emptyDir` there", oldDocker: true,
		excuses: []excuse{{"", "mount./dev/shm|mount./host/net", `\w+ rw,relatime.*`, `\w+ rw,nosuid,nodev,noexec,relatime.*`}},
	},
	{
		what: "The root mount with `hostUsers: false`", containerd: "Its layers are id-mapped", dockshim: "The mount itself is, where the kernel can",
		why: "Docker has already mounted the layers. Files have the same owners either way", noPause: true,
		excuses: []excuse{{"own-users.*", "mount./", `overlay r[ow],relatime`, `overlay r[ow],relatime,idmapped( master)?`}},
	},
	{
		what: "`/sys/fs/cgroup` with `hostUsers: false` on the node's network", containerd: "The node's whole tree, read-only", dockshim: "The container's own cgroup, as in any pod",
		why: "Programs read their limits there", noPause: true,
		excuses: []excuse{{shape: "own-users-host-network", fact: "mount./sys/fs/cgroup.*"}},
	},
	{
		what: "`/dev/console` in the device cgroup", containerd: "Not allowed", dockshim: "Allowed", why: "Docker allows it to every container",
		excuses: []excuse{{"", "cgroup.devices.c 5:1", "-", "rwm"}},
	},
	{
		what: "An exec's environment", containerd: "The container's", dockshim: "Probes also get `DOCKSHIM_EXEC`. Only an exec with a terminal gets `TERM`",
		why:     "The variable finds the processes of a probe that timed out. Docker sets `TERM`",
		excuses: []excuse{{"", "exec.env.DOCKSHIM_EXEC", "-", ""}, {"terminal.*", "exec.env.TERM", "=xterm", "-"}},
	},
	{
		what: "A capability written with `CAP_`", containerd: "Ignored", dockshim: "Added or dropped", why: "Pods from cri-dockerd rely on it, and an ignored drop is unsafe",
		excuses: []excuse{{"caps-with-prefix", `\w+\.Cap(Bnd|Eff|Prm)`, "00000000a80425fb", "00000000a80435db"}},
	},
	{
		what: "A relative `workingDir`, an empty `command`, a CNI config with a byte-order mark", containerd: "Fail", dockshim: "Run",
		why: "Their meaning is clear",
		excuses: []excuse{
			{"folder-relative|empty-command|cni-byte-order-mark", outcome, ".* fails", "runs"},
			{"cni-byte-order-mark", "NetworkReady", "false", "true"},
		},
	},
	{
		what: "A container that neither can run", containerd: "Fails at its creation or at its start", dockshim: "May fail at the other",
		why: "Docker checks in another order",
		excuses: []excuse{
			{"cpus-missing|mount-on-the-root|folder-is-a-file|env-nul", outcome, "StartContainer fails", "CreateContainer fails"},
			{"device-missing|mount-slave-of-private", outcome, "CreateContainer fails", "StartContainer fails"},
		},
	},
	{
		what: "A CNI plugin that is not installed", containerd: "The network is ready, and each pod fails", dockshim: "The network is not ready",
		why:     "Pods then go to another node",
		excuses: []excuse{{"cni-plugin-missing", "NetworkReady", "true", "false"}},
	},
	{
		what: "The burst of a bandwidth limit", containerd: "4 Gbit", dockshim: "One second's worth", why: "A larger burst lets half a gigabyte pass unlimited",
		excuses: []excuse{{"cni-bandwidth.*", `cni\.\w+\.burst`, "4294967295 .*", ""}},
	},
	{
		what: "A container's image in lists and statuses", containerd: "The id in a list, and the name in a status", dockshim: "The name in both, with `user_specified_image`",
		why: "`crictl ps` then shows names. `image_ref` and `image_id` are the same on both",
		excuses: []excuse{
			{"", `list.containers\[0].image.image`, "IMAGE", "registry.k8s.io/.*"},
			{"", `\w+.image.user_specified_image`, "-", "registry.k8s.io/.*"},
		},
	},
	{
		what: "Limits and image volumes in a status", containerd: "As applied", dockshim: "As asked for, and each image volume with its `image_ref`",
		why: "The kubelet compares limits with what it asked for",
		excuses: []excuse{
			{shape: "guaranteed|memory-without-swap-limit|(no-)?huge-pages", fact: `\w+.resources.linux.(oom_score_adj|memory_swap_limit_in_bytes|hugepage_limits.*)`},
			{shape: "image-volume.*", fact: `\w+.mounts\[\d].(host_path|image.image_ref)`},
		},
	},
	{
		what: "An image that was built, loaded, or used outside Kubernetes", containerd: "The kubelet may collect it", dockshim: "Pinned",
		why:     "Docker's other users share the images",
		excuses: []excuse{{"", "image.pinned", "-", "true"}},
	},
}

// pauseDifferences are the further ones of a pod with a pause container. docs/features.md shows them.
var pauseDifferences = []difference{
	{
		what: "`hostUsers: false`", containerd: "Runs", dockshim: "Refused", why: "Docker has no user namespaces for single pods",
		excuses: []excuse{{"own-users.*", outcome, "runs", "RunPodSandbox fails"}},
	},
	{
		what: "The host name", containerd: "One UTS namespace for the pod", dockshim: "One for each container, with the same names",
		why:     "Docker can't share it. It shows only if a container changes the name",
		excuses: []excuse{{"", "namespace.uts", "pod", "own"}},
	},
}

// plainDifferences come on top of those if it has no monitor either.
var plainDifferences = []difference{
	{
		what: "A memory limit under 6 MiB", containerd: "Runs, if runc fits in it", dockshim: "Refused", why: "Docker's minimum",
		excuses: []excuse{{"memory-5mi", outcome, "runs", "CreateContainer fails"}},
	},
	{
		what: "Image volumes, recursive read-only mounts and CDI devices on Docker 20.10", containerd: "Run", dockshim: "Refused",
		why: "That Docker's API lacks them", oldDocker: true,
		excuses: []excuse{{"image-volume(-twice)?|mount-recursive-read-only|cdi(-by-annotation)?", outcome, "runs", "CreateContainer fails"}},
	},
	{
		what: "An exec's umask, where dockerd starts its own containerd", containerd: "`0022`", dockshim: "`0000` on Docker 29",
		why:       "It is inherited from dockerd. Docker's packages run containerd as a service, which is not affected",
		newDocker: true,
		excuses:   []excuse{{"", "exec.Umask", "0022", "0000"}},
	},
}
