//go:build integration

package parity

import (
	"cmp"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// secret is in every container's environment, and must be in no verbose status of dockshim's.
const secret = "hunter2"

// nextLayer starts a part of a config that is merged into the parts before it, and so may repeat their fields.
const nextLayer = "\x1e"

// A shape is one pod with one container. What it leaves out is filled in as a kubelet would.
type shape struct {
	name string
	// pod and container are configs in protobuf's text format, where @ stands for the folder of fixtures.
	pod, container string
	// image holds the lines of a Dockerfile on top of Busybox.
	image []string
	// cni holds the files of the CNI config folder, if not the node's usual one.
	cni map[string]string
	// look is a script whose output, from an exec, is one more fact.
	look string
	// probe is a command whose ExecSync is one more fact.
	probe []string
	// update holds the resources of a resize after the start.
	update string

	exits     bool // The container ends by itself.
	ephemeral bool // It is a debug container, which the sandbox was made without.
	bare      bool // It gets the image's command.
	fails     bool // containerd doesn't run it.
	quick     bool // It is part of make test.
}

// requests are the same for both runtimes, but for the image's id and user, which each reports itself.
type requests struct {
	pod, podLater *runtimeapi.PodSandboxConfig // As in RunPodSandbox, and as in CreateContainer.
	container     *runtimeapi.ContainerConfig
	image         string
}

func parse[M proto.Message](t *testing.T, message M, fragments ...string) M {
	t.Helper()
	for fragment := range strings.SplitSeq(strings.Join(fragments, nextLayer), nextLayer) {
		layer := message.ProtoReflect().New().Interface()
		testnode.Must(t, prototext.Unmarshal([]byte(strings.ReplaceAll(fragment, "@", fixtures+"/")), layer))
		proto.Merge(message, layer)
	}
	return message
}

func (s shape) requests(t *testing.T) requests {
	uid := strings.ToLower(rand.Text()[:12])
	labels := `labels{key:"io.kubernetes.pod.name" value:"web"} labels{key:"io.kubernetes.pod.namespace" value:"shop"}
		labels{key:"io.kubernetes.pod.uid" value:"` + uid + `"}`
	pod := parse(t, &runtimeapi.PodSandboxConfig{}, labels, `metadata{name:"web" namespace:"shop" uid:"`+uid+`"}
		hostname:"web" log_directory:"/var/log/pods/shop_web_`+uid+`" annotations{key:"kubernetes.io/config.source" value:"api"}
		linux{cgroup_parent:"/kubepods/pod`+uid+`" resources{cpu_shares:2 cpu_period:100000} overhead{} security_context{seccomp{}}}`, s.pod)
	podSecurity := pod.GetLinux().GetSecurityContext()
	podSecurity.NamespaceOptions = cmp.Or(podSecurity.GetNamespaceOptions(), &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER})
	pod.DnsConfig = cmp.Or(pod.GetDnsConfig(), &runtimeapi.DNSConfig{
		Servers: []string{"10.96.0.10"}, Searches: []string{"shop.svc.cluster.local", "cluster.local"}, Options: []string{"ndots:5"},
	})
	if podSecurity.GetNamespaceOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE {
		pod.Hostname = ""
	}

	testnode.WriteFile(t, fixtures+"/pods/"+uid, "")
	container := parse(t, &runtimeapi.ContainerConfig{}, labels, `metadata{name:"app"} log_path:"app/0.log"
		labels{key:"io.kubernetes.container.name" value:"app"} annotations{key:"io.kubernetes.container.restartCount" value:"0"}
		envs{key:"KUBERNETES_SERVICE_HOST" value:"10.96.0.1"} envs{key:"PASSWORD" value:"`+secret+`"}
		mounts{container_path:"/dev/termination-log" host_path:"@pods/`+uid+`"}
		linux{resources{cpu_shares:2 cpu_period:100000 oom_score_adj:1000} security_context{}}`, s.container)
	if !strings.Contains(s.container, `"/etc/hosts"`) {
		parse(t, container, `mounts{container_path:"/etc/hosts" host_path:"@hosts"}`)
	}
	if len(container.GetCommand()) == 0 && !s.bare {
		container.Command = []string{"sleep", "86400"}
	}
	security := container.GetLinux().GetSecurityContext()
	security.NamespaceOptions = cmp.Or(security.GetNamespaceOptions(), podSecurity.GetNamespaceOptions())
	security.Seccomp = cmp.Or(security.GetSeccomp(), &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined})
	if !strings.Contains(s.container, "masked_paths") {
		security.MaskedPaths = []string{"/proc/asound", "/proc/acpi", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/scsi", "/sys/firmware"}
		security.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}

	r := requests{pod: pod, podLater: proto.CloneOf(pod), container: container, image: s.pushImage(t)}
	r.podLater.Linux.SecurityContext.Privileged = security.GetPrivileged()
	podSecurity.Privileged = security.GetPrivileged() && !s.ephemeral
	return r
}

func (s shape) pushImage(t *testing.T) string {
	if s.image == nil {
		return testnode.Busybox
	}
	name := "registry.k8s.io/parity/" + s.name + ":1"
	// The label keeps two shapes from sharing an image, and so its list of tags.
	testnode.BuildImage(t, name, append(s.image, "LABEL shape="+s.name)...)
	testnode.Docker(t, "push", name)
	return name
}

// containerOn pulls the images, and names them and the user as a kubelet does.
func (r requests) containerOn(t *testing.T, cri *testnode.CRI) *runtimeapi.ContainerConfig {
	config := proto.CloneOf(r.container)
	config.Image = &runtimeapi.ImageSpec{Image: cri.Pull(t, r.image), UserSpecifiedImage: r.image}
	if image, security := cri.Image(t, r.image), config.GetLinux().GetSecurityContext(); security.GetRunAsUser() == nil {
		security.RunAsUsername = image.GetUsername()
		if image.GetUsername() == "" {
			security.RunAsUser = &runtimeapi.Int64Value{Value: image.GetUid().GetValue()}
		}
	}
	for _, m := range config.GetMounts() {
		if name := m.GetImage().GetImage(); name != "" {
			m.Image = &runtimeapi.ImageSpec{Image: cri.Pull(t, name), UserSpecifiedImage: name}
		}
	}
	testnode.Must(t, os.RemoveAll(r.pod.GetLogDirectory()))
	testnode.Must(t, os.MkdirAll(r.pod.GetLogDirectory()+"/app", 0o755))
	return config
}
