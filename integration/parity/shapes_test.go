//go:build integration

package parity

import (
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func linux(text string) string      { return nextLayer + "linux{" + text + "}" }
func security(text string) string   { return linux("security_context{" + text + "}") }
func namespaces(text string) string { return security("namespace_options{" + text + "}") }
func resources(text string) string  { return linux("resources{" + text + "}") }
func caps(text string) string       { return security("capabilities{" + text + "}") }
func env(key, value string) string  { return `envs{key:"` + key + `" value:"` + value + `"}` }
func script(text string) string     { return `command:["sh","-c","` + text + `"]` }

func sysctl(name, value string) string {
	return linux(`sysctls{key:"` + name + `" value:"` + value + `"}`)
}

func seccomp(file string) string {
	return `seccomp{profile_type:Localhost localhost_ref:"@` + file + `"}`
}

func mount(from, to, more string) string {
	return `mounts{host_path:"` + from + `" container_path:"` + to + `" ` + more + `}`
}

func imageVolume(to, more string) string {
	return `mounts{container_path:"` + to + `" readonly:true image{image:"` + testnode.Nginx + `"} ` + more + `}`
}

const (
	hostNetwork = "network:NODE pid:CONTAINER"
	ownUsers    = "userns_options{mode:POD uids{host_id:65536 length:65536} gids{host_id:65536 length:65536}}"
	mappings    = "uidMappings{host_id:65536 length:65536} gidMappings{host_id:65536 length:65536}"
	owners      = "cat /proc/self/uid_map; stat -c '%n %u:%g' / /bin /etc/resolv.conf /etc/hostname /dev/null"
)

var podShapes = []shape{
	{name: "plain", quick: true, look: links},
	{name: "host-network", quick: true, pod: namespaces(hostNetwork)},
	{name: "host-pid", pod: namespaces("pid:NODE")},
	{name: "host-ipc", pod: namespaces("ipc:NODE pid:CONTAINER")},
	{name: "host-everything", pod: namespaces("network:NODE pid:NODE ipc:NODE")},
	{name: "shared-pid", quick: true, pod: namespaces("pid:POD"), look: "cat /proc/1/cmdline"},
	{name: "host-users", pod: namespaces("pid:CONTAINER userns_options{mode:NODE}")},
	{name: "own-users", quick: true, pod: namespaces("pid:CONTAINER " + ownUsers), look: owners},
	{name: "own-users-host-network", quick: true, pod: namespaces(hostNetwork + " " + ownUsers), look: owners + "; ls /sys/class/net/eth0/mtu; touch /sys/x"},
	{name: "own-users-shared-pid", pod: namespaces("pid:POD " + ownUsers), container: security("run_as_user{value:1000} readonly_rootfs:true"), look: owners},
	{
		name: "own-users-volumes", pod: namespaces("pid:CONTAINER " + ownUsers), look: "stat -c '%n %u:%g' /mapped/file /mapped/below /memory /unmapped/file",
		container: mount("@data", "/mapped", mappings) + mount("@memory", "/memory", mappings) + mount("@data", "/unmapped", ""),
	},
	{name: "own-users-sysctls", pod: namespaces("pid:CONTAINER "+ownUsers) + nextLayer + sysctl("kernel.shm_rmid_forced", "1"), look: "cat /proc/sys/kernel/shm_rmid_forced"},
	{name: "debug-target", container: namespaces("pid:TARGET"), look: "cat /proc/1/cmdline"},
	{name: "pod-user", pod: security("run_as_user{value:1000} run_as_group{value:2000} supplemental_groups:[3000]")},
	{name: "pod-selinux", pod: security(`selinux_options{type:"spc_t" level:"s0"}`), container: security(`selinux_options{type:"spc_t" level:"s0"}`)},
	{name: "pod-overhead", pod: "linux{overhead{cpu_shares:100 memory_limit_in_bytes:10000000} resources{cpu_quota:50000 memory_limit_in_bytes:100000000}}"},
	{name: "hostname-fqdn", pod: `hostname:"web-0.web.shop.svc.cluster.local"`},
	{name: "hostname-64", pod: `hostname:"` + strings.Repeat("h", 64) + `"`},
	{name: "long-names", pod: `metadata{name:"` + strings.Repeat("pod.", 63) + `x" namespace:"` + strings.Repeat("n", 63) + `" attempt:7}`,
		container: `metadata{name:"` + strings.Repeat("c", 63) + `" attempt:12345}`},
	{name: "odd-annotations", pod: `annotations{key:"a/b" value:"two\nlines \342\230\203"} annotations{key:"empty"} labels{key:"annotation.x" value:"y"}`,
		container: `annotations{key:"large" value:"` + strings.Repeat("x", 200_000) + `"}`},

	{name: "dns-bad-line", quick: true, pod: `dns_config{servers:["192.0.2.53","192.0.2.54,"]}`},
	{name: "dns-names-and-ports", pod: `dns_config{servers:["dns.example","192.0.2.53:5353","010.0.0.1","[::1]","#old"]}`},
	{name: "dns-zone", pod: `dns_config{servers:"fe80::1%eth0" searches:["."," a_b.example."]}`},
	{name: "dns-empty", pod: `dns_config{}`},
	{name: "dns-many-searches", pod: `dns_config{servers:"10.96.0.10" searches:[` + strings.Repeat(`"a.b.example",`, 31) + `"c"]}`},
	{name: "dns-option-with-a-space", pod: `dns_config{options:["ndots: 2","timeout:1 rotate","edns0\t"]}`},
	{name: "dns-option-ending-in-a-newline", pod: `dns_config{options:"ndots:2\n"}`},
	{name: "dns-option-with-a-second-line", pod: `dns_config{options:"ndots:2\nnameserver 192.0.2.1"}`},

	{name: "ports", pod: `port_mappings{container_port:80 host_port:18080} port_mappings{container_port:53 host_port:18053 protocol:UDP} port_mappings{container_port:81}`},
	{name: "port-with-a-bad-address", pod: `port_mappings{container_port:80 host_ip:"localhost"}`},
	{name: "ports-on-the-host-network", pod: namespaces(hostNetwork) + `port_mappings{container_port:80 host_port:81}`},
	{name: "bandwidth-on-the-host-network", pod: namespaces(hostNetwork) + bandwidth("fast")},

	{name: "sysctl-of-eth0", quick: true, pod: sysctl("net.ipv4.conf.eth0.arp_ignore", "2"), look: "cat /proc/sys/net/ipv4/conf/eth0/arp_ignore"},
	{name: "sysctl-of-eth0-ipv6", pod: sysctl("net.ipv6.conf.eth0.disable_ipv6", "1"), look: "cat /proc/sys/net/ipv6/conf/eth0/disable_ipv6"},
	{name: "sysctl-of-neighbours", pod: sysctl("net.ipv4.neigh.eth0.gc_stale_time", "77"), look: "cat /proc/sys/net/ipv4/neigh/eth0/gc_stale_time"},
	{name: "sysctl-for-new-interfaces", pod: sysctl("net.ipv4.neigh.lo.ucast_solicit", "7") + sysctl("net.ipv4.conf.default.arp_announce", "2"),
		look: "cat /proc/sys/net/ipv4/conf/*/arp_announce /proc/sys/net/ipv4/neigh/lo/ucast_solicit"},
	{name: "sysctls-that-are-safe", pod: sysctl("net.ipv4.ip_local_port_range", "2000 3000") + sysctl("net.ipv4.ip_unprivileged_port_start", "1024") +
		sysctl("net.ipv4.ping_group_range", "5 6") + sysctl("kernel.shm_rmid_forced", "1"), look: "cat /proc/sys/net/ipv4/ip_local_port_range"},
	{name: "sysctls-of-ipc", pod: sysctl("kernel.msgmax", "4096") + sysctl("fs.mqueue.msg_max", "20") + sysctl("kernel.sem", "250 32000 100 128"),
		look: "cd /proc/sys; cat kernel/msgmax fs/mqueue/msg_max kernel/sem"},
	{name: "sysctl-domain", pod: sysctl("kernel.domainname", "example.org")},
	{name: "sysctl-unknown", fails: true, pod: sysctl("net.ipv4.no_such_thing", "1")},
	{name: "sysctl-bad-value", fails: true, pod: sysctl("net.core.somaxconn", "many")},
	{name: "sysctl-of-the-host", fails: true, pod: sysctl("vm.no_such_thing", "1")},
	{name: "sysctl-on-the-host-network", fails: true, pod: namespaces(hostNetwork) + sysctl("net.core.somaxconn", "600")},
}

var processShapes = []shape{
	{name: "env-odd-names", container: env("a.b-c", "1") + env("1 st", "2") + env("EMPTY", "") + env("EQUALS", "a=b")},
	{name: "env-twice", container: env("A", "1") + env("A", "2")},
	{name: "env-overrides", container: env("PATH", "/bin:/usr/bin:/x") + env("HOME", "/tmp") + env("HOSTNAME", "other")},
	{name: "env-lines-and-signs", container: env("TEXT", `a\nb \342\230\203 $HOME \"q\" <&>`)},
	{name: "env-large", container: env("LARGE", strings.Repeat("x", 100_000))},
	{name: "env-not-utf8", container: env("KEYSTORE", `a\377\376b`)},
	{name: "env-nul", fails: true, container: env("KEYSTORE", `a\000b`)},
	{name: "args", container: `command:"sleep" args:["86400"]`},
	{name: "empty-argument", container: `command:["sh","-c","sleep 86400; true",""] args:["","a b"]`},
	{name: "empty-command", fails: true, container: `command:"" args:["sleep","86400"]`},
	{name: "command-missing", fails: true, container: `command:"absent"`},
	{name: "command-is-a-folder", fails: true, container: `command:"/etc"`},
	{name: "folder", container: `working_dir:"/var/www/"`},
	{name: "folder-missing", container: `working_dir:"/new/place"` + security("run_as_user{value:1000}"), look: "stat -c '%a %u %g' /new /new/place"},
	{name: "folder-relative", fails: true, container: `working_dir:"var/www"`},
	{name: "folder-is-a-file", fails: true, container: `working_dir:"/etc/passwd"`},
	{name: "folder-in-a-volume", container: `working_dir:"/data/below"` + mount("@data", "/data", "")},
	{name: "stdin", container: "stdin:true"},
	{name: "stdin-once", container: "stdin:true stdin_once:true"},
	{name: "terminal", container: "stdin:true tty:true"},
	{name: "terminal-without-stdin", container: "tty:true"},
	{name: "probe-fails", probe: []string{"sh", "-c", "echo out; exit 3"}},
	{name: "probe-missing", probe: []string{"absent"}},
	{name: "stop-signal", container: "stop_signal:SIGNAL_SIGUSR1"},
	{name: "exit-0", quick: true, exits: true, container: script("echo out; printf partial")},
	{name: "exit-3", exits: true, container: script("echo out; exit 3")},
	{name: "exit-255", exits: true, container: script("exit 255")},
	{name: "exit-by-signal", exits: true, pod: namespaces("pid:POD"), container: script("kill -SEGV $$")},
	{name: "exit-on-a-terminal", exits: true, container: "tty:true " + script("echo out; echo err >&2")},
	{name: "exit-after-stdin-ends", exits: true, container: script("cat; echo ended")},
	{name: "dev-stdout-as-a-user", exits: true, container: script("echo out >/dev/stdout") + security("run_as_user{value:1000}")},
}

var securityShapes = []shape{
	{name: "user", container: security("run_as_user{value:33}")},
	{name: "user-unknown", container: security("run_as_user{value:4000}")},
	{name: "user-greatest", container: security("run_as_user{value:2147483647} run_as_group{value:2147483647} supplemental_groups:2147483646")},
	{name: "user-and-groups", quick: true, container: security("run_as_user{value:1000} run_as_group{value:2000} supplemental_groups:[3000,10,3000]")},
	{name: "root-and-group", container: security("run_as_user{value:0} run_as_group{value:7}")},
	{name: "root-and-fs-group", container: security("supplemental_groups:3000")},
	{name: "root-strict", container: security("supplemental_groups:3000 supplemental_groups_policy:Strict")},
	{name: "restricted", quick: true, container: security(`run_as_user{value:1000} no_new_privs:true readonly_rootfs:true seccomp{}
		capabilities{drop_capabilities:"ALL" add_capabilities:"NET_BIND_SERVICE"}`)},
	{name: "no-new-privileges", container: security("no_new_privs:true")},
	{name: "read-only-root", container: security("readonly_rootfs:true"), look: "touch /x /etc/hostname /dev/shm/x"},
	{name: "unmasked-proc", container: security("masked_paths:[]")},
	{name: "masked-path-missing", container: security(`masked_paths:["/absent","/etc/group"] readonly_paths:["/absent","/tmp"]`)},
	{name: "privileged", container: security("privileged:true")},
	{name: "privileged-debug", quick: true, ephemeral: true, container: security("privileged:true")},
	{name: "privileged-user", container: security(`privileged:true run_as_user{value:1000} capabilities{drop_capabilities:"ALL"}`)},
	{name: "privileged-read-only", container: security("privileged:true readonly_rootfs:true")},
	{name: "privileged-with-a-missing-profile", container: security("privileged:true " + seccomp("absent.json"))},
	{name: "caps-add", container: caps(`add_capabilities:["NET_ADMIN","SYS_PTRACE","sys_time"]`)},
	{name: "caps-recent", container: caps(`add_capabilities:["BPF","PERFMON","CHECKPOINT_RESTORE"]`)},
	{name: "caps-drop", container: caps(`drop_capabilities:["NET_RAW","chown","SYS_RESOURCE"]`)},
	{name: "caps-drop-all", container: caps(`drop_capabilities:"all"`)},
	{name: "caps-drop-unknown", quick: true, container: caps(`drop_capabilities:["NET_BIND",""," KILL"]`)},
	{name: "caps-add-unknown", container: caps(`add_capabilities:["NET_BIND","NET_ADMIN"]`)},
	{name: "caps-add-all", container: caps(`add_capabilities:"ALL" drop_capabilities:"SYS_ADMIN"`)},
	{name: "caps-add-and-drop", container: caps(`add_capabilities:["KILL","NET_ADMIN"] drop_capabilities:["KILL","NET_ADMIN"]`)},
	{name: "caps-add-and-drop-all", container: caps(`add_capabilities:["ALL","KILL"] drop_capabilities:"ALL"`)},
	{name: "caps-with-prefix", container: caps(`add_capabilities:"CAP_NET_ADMIN" drop_capabilities:"CAP_KILL"`)},
	{name: "caps-as-a-user", container: security(`run_as_user{value:1000} capabilities{add_capabilities:"NET_ADMIN"}`)},
	{name: "seccomp-default", container: security("seccomp{}"), look: "unshare -U true; chroot / true"},
	{name: "seccomp-file", container: security(seccomp("no-mkdir.json")), look: "mkdir /x"},
	{name: "seccomp-without-rules", container: security(seccomp("log.json"))},
	{name: "seccomp-errno", container: security(seccomp("errno.json")), look: "mkdir /x"},
	{name: "seccomp-missing", fails: true, container: security(seccomp("absent.json"))},
	{name: "seccomp-broken", fails: true, container: security(seccomp("broken.json"))},
	{name: "apparmor-unconfined", container: security("apparmor{profile_type:Unconfined}")},
	{name: "apparmor-missing", fails: true, container: security(`apparmor{profile_type:Localhost localhost_ref:"absent"}`)},
}

const cdiLook = "head -c 3 /dev/gadget | od"

var mountShapes = []shape{
	{name: "mount", container: mount("@data", "/data", "selinux_relabel:true"), look: "cat /data/file"},
	{name: "mount-read-only", quick: true, container: mount("@data", "/data", "readonly:true")},
	{name: "mount-recursive-read-only", container: mount("@data", "/data", "readonly:true recursive_read_only:true")},
	{name: "mount-slave", container: mount("@data", "/data", "propagation:PROPAGATION_HOST_TO_CONTAINER")},
	{name: "mount-shared", container: mount("@memory", "/data", "propagation:PROPAGATION_BIDIRECTIONAL") + security("privileged:true")},
	{name: "mount-slave-of-private", fails: true, container: mount("@private", "/data", "propagation:PROPAGATION_HOST_TO_CONTAINER")},
	{name: "mount-file", container: mount("@data/file", "/etc/app/config", "readonly:true"), look: "cat /etc/app/config"},
	{name: "mount-pipe", container: mount("@fifo", "/run/pipe", ""), look: "stat -c %F /run/pipe"},
	{name: "mount-link", container: mount("@link", "/data", ""), look: "cat /data/file"},
	{name: "mount-dangling-link", fails: true, container: mount("@dangling", "/data", "")},
	{name: "mount-missing", container: mount("@new/folder", "/data", ""), look: "stat -c %a /data"},
	{name: "mount-odd-names", container: mount("@odd name,with:signs", "/a b,c", ""), look: "cat '/a b,c/file'"},
	{name: "mount-unclean-paths", container: mount("@data/../data/", "/x/..//data/", ""), look: "cat /data/file"},
	{name: "mount-relative-target", container: mount("@data/file", "tmp/message", ""), look: "cat /tmp/message"},
	{name: "mount-nested", container: mount("@data/file", "/data/inner", "") + mount("@memory", "/data", ""), look: "cat /data/inner"},
	{name: "mount-twice", container: mount("@memory", "/data", "") + mount("@data", "/data/", ""), look: "cat /data/file"},
	{name: "mount-strict-flags", container: mount("@strict", "/data", "readonly:true")},
	{name: "mount-shm", container: mount("@memory", "/dev/shm", "")},
	{name: "mount-shm-host-ipc", pod: namespaces("ipc:NODE pid:CONTAINER"), container: mount("@memory", "/dev/shm", "")},
	{name: "mount-resolv-conf", container: mount("@resolv.conf", "/etc/resolv.conf", "readonly:true")},
	{name: "mount-hosts", container: mount("/etc/hosts", "/etc/hosts", "readonly:true")},
	{name: "mount-sys-and-proc", container: mount("/proc/sys/net", "/host/net", "") + mount("/sys/kernel", "/sys/kernel", "readonly:true")},
	{name: "mount-token-in-read-only-root", container: mount("@data", "/var/run/secrets/kubernetes.io/serviceaccount", "readonly:true") + security("readonly_rootfs:true")},
	{name: "mount-folder-on-a-file", fails: true, container: mount("@data", "/etc/passwd", "")},
	{name: "mount-on-the-root", fails: true, container: mount("@memory", "/", "")},
	{name: "image-volume", container: imageVolume("/data", ""), look: "ls /data/usr/sbin"},
	{name: "image-volume-twice", container: imageVolume("/a", `image_sub_path:"etc/nginx"`) + imageVolume("/b", `image_sub_path:"var/www/"`), look: "ls /a /b"},
	{name: "image-volume-path-missing", fails: true, container: imageVolume("/data", `image_sub_path:"absent"`)},

	{name: "device", container: `devices{host_path:"/dev/zero" container_path:"/dev/gadget" permissions:"mrw"}`, look: cdiLook},
	{name: "device-read-only", container: `devices{host_path:"/dev/kmsg" container_path:"/dev/gadget" permissions:"r"}`},
	{name: "device-link", container: `devices{host_path:"@zero" container_path:"/dev/gadget" permissions:"rw"}`, look: cdiLook},
	{name: "device-folder", container: `devices{host_path:"@devices" container_path:"/dev/gadgets" permissions:"rw"}`, look: "ls /dev/gadgets"},
	{name: "device-without-a-target", container: `devices{host_path:"/dev/kmsg" permissions:"rw"}`},
	{name: "device-missing", fails: true, container: `devices{host_path:"/dev/absent" container_path:"/dev/gadget" permissions:"rw"}`},
	{name: "device-as-a-user", container: `devices{host_path:"/dev/zero" container_path:"/dev/gadget" permissions:"rw"}` + security("run_as_user{value:1000}"),
		look: "stat -c '%a %u %g' /dev/gadget"},
	{name: "device-privileged", container: `devices{host_path:"/dev/zero" container_path:"/dev/gadget" permissions:"rw"}` + security("privileged:true"), look: cdiLook},
	{name: "cdi", container: `CDI_devices{name:"example.com/gadget=first"}`, look: cdiLook},
	{name: "cdi-by-annotation", container: `annotations{key:"cdi.k8s.io/plugin_1" value:"example.com/gadget=first"}`, look: cdiLook},
	{name: "cdi-unknown", fails: true, container: `CDI_devices{name:"example.com/gadget=absent"}`},
}

const limited = "cpu_shares:512 cpu_quota:50000 memory_limit_in_bytes:134217728 memory_swap_limit_in_bytes:134217728"

var resourceShapes = []shape{
	{name: "guaranteed", quick: true, container: resources(limited + " oom_score_adj:-997")},
	{name: "burstable", container: resources("cpu_shares:102 oom_score_adj:968")},
	{name: "least-cpu", container: resources("cpu_quota:1000"), exits: true, bare: true},
	{name: "most-cpu", container: resources("cpu_shares:262144 cpu_quota:25600000")},
	{name: "short-period", container: resources("cpu_period:10000 cpu_quota:9000")},
	{name: "exclusive-cpus", container: resources(`cpu_quota:-1 cpuset_cpus:"0" cpuset_mems:"0"`)},
	{name: "cpus-missing", fails: true, container: resources(`cpuset_cpus:"4000"`)},
	{name: "memory-odd", container: resources("memory_limit_in_bytes:100000001 memory_swap_limit_in_bytes:100000001")},
	{name: "memory-without-swap-limit", container: resources("memory_limit_in_bytes:134217728")},
	{name: "memory-vast", container: resources("memory_limit_in_bytes:1125899906842624 memory_swap_limit_in_bytes:1125899906842624")},
	{name: "memory-5mi", container: resources("memory_limit_in_bytes:6000000 memory_swap_limit_in_bytes:6000000"), exits: true, bare: true},
	{name: "memory-runs-out", exits: true, container: resources("memory_limit_in_bytes:33554432 memory_swap_limit_in_bytes:33554432") + `command:["tail","/dev/zero"]`},
	{name: "no-huge-pages", container: resources(`hugepage_limits{page_size:"2MB"} hugepage_limits{page_size:"1GB"}`)},
	{name: "huge-pages", container: resources(`hugepage_limits{page_size:"2MB" limit:4194304}`)},
	{name: "resize-up", quick: true, container: resources(limited), update: "cpu_shares:1024 cpu_period:100000 cpu_quota:150000 memory_limit_in_bytes:268435456 memory_swap_limit_in_bytes:268435456"},
	{name: "resize-down", container: resources(limited), update: "cpu_shares:2 cpu_period:100000 cpu_quota:30000 memory_limit_in_bytes:67108864 memory_swap_limit_in_bytes:67108864"},
	{name: "resize-adds-limits", update: limited + " cpu_period:100000"},
	{name: "resize-cpus-only", container: resources(limited), update: `cpuset_cpus:"0"`},
	{name: "resize-lifts-the-quota", container: resources(limited), update: "cpu_quota:-1"},
}

const sleeps = `CMD ["sleep", "86400"]`

var imageShapes = []shape{
	{name: "image-cmd", bare: true, image: []string{sleeps}},
	{name: "image-entrypoint-and-cmd", bare: true, image: []string{`ENTRYPOINT ["sleep"]`, `CMD ["86400"]`}},
	{name: "image-entrypoint-and-args", bare: true, container: `args:"86401"`, image: []string{`ENTRYPOINT ["sleep"]`, `CMD ["86400"]`}},
	{name: "image-entrypoint-replaced", image: []string{`ENTRYPOINT ["false"]`, `CMD ["1"]`}},
	{name: "image-entrypoint-emptied", bare: true, image: []string{`ENTRYPOINT [""]`, sleeps}},
	{name: "image-without-a-command", bare: true, fails: true, image: []string{"CMD []"}},
	{name: "image-env-and-folder", container: env("B", "pod"), image: []string{"ENV A=image B=image HOME=/var", "WORKDIR /srv/app"}},
	{name: "image-user-name", image: []string{"USER www-data"}},
	{name: "image-user-number", image: []string{"USER 1002"}},
	{name: "image-user-and-group", quick: true, image: []string{"USER 1003:1004"}},
	{name: "image-user-and-group-names", image: []string{"USER www-data:wheel"}},
	{name: "image-user-with-pod-group", container: security("run_as_group{value:7}"), image: []string{"USER www-data"}},
	{name: "image-user-overridden", container: security("run_as_user{value:0}"), image: []string{"USER absent"}},
	{name: "image-user-unknown", fails: true, image: []string{"USER absent"}},
	{name: "image-groups", image: []string{"RUN echo staff:x:50:root,www-data >>/etc/group", "USER www-data"}},
	{name: "image-groups-strict", container: security("supplemental_groups_policy:Strict"), image: []string{"RUN echo staff:x:50:www-data >>/etc/group", "USER 33"}},
	{name: "image-root-in-another-group", image: []string{"RUN sed -i s/root:x:0:0/root:x:0:5/ /etc/passwd"}},
	{name: "image-two-names-for-a-user", image: []string{"RUN echo twin:x:33:40::/twin:/bin/sh >>/etc/passwd; echo g:x:60:twin >>/etc/group", "USER twin"}},
	{name: "image-odd-accounts", image: []string{`RUN printf '# note\n\n+::::::\nshort\napp:x:1000:1000::/app:/bin/sh\r\n' >>/etc/passwd; printf '+:::\nodd\n' >>/etc/group`, "USER app"}},
	{name: "image-without-accounts", container: security("run_as_user{value:1000}"), image: []string{"RUN rm /etc/passwd /etc/group"}},
	{name: "image-accounts-behind-links", image: []string{"RUN mkdir /nix; mv /etc/passwd /etc/group /nix; ln -s ../nix/passwd /etc/passwd; ln -s ../nix/group /etc/group", "USER www-data"}},
	{name: "image-volume-line", container: security("readonly_rootfs:true"), image: []string{"VOLUME /var/www"}, look: "cat /var/www/index.html; touch /var/www/new"},
	{name: "image-volume-line-under-a-mount", container: mount("@data", "/var/www", ""), image: []string{"VOLUME /var/www"}, look: "ls /var/www"},
	{name: "image-stop-signal", image: []string{"STOPSIGNAL SIGQUIT"}},
	{name: "image-extras", image: []string{"HEALTHCHECK --interval=1s CMD touch /checked", "EXPOSE 80 53/udp", "LABEL io.kubernetes.pod.name=other extra=1"}},
}
