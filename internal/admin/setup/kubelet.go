package setup

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/host/proc"
	"github.com/dockshim/dockshim/internal/host/textfile"
	pb "github.com/dockshim/dockshim/proto"
)

// kubeadm's files for the kubelet. It writes the last from Kubernetes 1.34, and before that notes the socket on the Node.
const (
	kubeadmFlags   = "/var/lib/kubelet/kubeadm-flags.env"
	kubeadmConfig  = "/var/lib/kubelet/config.yaml"
	instanceConfig = "/var/lib/kubelet/instance-config.yaml"
)

// kubelet is the node's. Its endpoint is empty if there is none yet.
type kubelet struct {
	endpoint string
	files    []string // Those that name the endpoint.
}

// findKubelet goes by the one that runs, or else by kubeadm's files.
func findKubelet() kubelet {
	flags, _ := textfile.Read(kubeadmFlags)
	args := proc.Args(strings.Fields(strings.NewReplacer(`"`, " ", "'", " ").Replace(string(flags))))
	pids := slices.DeleteFunc(proc.Named("kubelet"), func(pid int) bool { // A container may hold a whole node.
		return proc.Program(pid) != "kubelet" || !proc.OwnedByRoot(pid) || !proc.SameFile(proc.Path(pid, "ns/pid"), "/proc/self/ns/pid")
	})
	if len(pids) > 0 {
		args = proc.ArgsOf(pids[0])
	} else if len(args) == 0 {
		return kubelet{}
	}
	config, configured := cmp.Or(args.Flag("config"), kubeadmConfig), ""
	if doc, err := readDocument(config, pb.EditedFile_YAML); err == nil {
		configured = unquoted(doc.get("containerRuntimeEndpoint"))
	}
	k := kubelet{endpoint: cmp.Or(args.Flag("container-runtime-endpoint"), configured, "unix:///run/containerd/containerd.sock")}
	dropIns, _ := filepath.Glob(adminUnitDir + "/kubelet.service.d/*.conf")
	for _, path := range append([]string{kubeadmFlags, config, instanceConfig, "/etc/default/kubelet", "/etc/sysconfig/kubelet", adminUnitDir + "/kubelet.service"}, dropIns...) {
		if text, _ := textfile.Read(path); strings.Contains(string(text), k.endpoint) {
			k.files = append(k.files, path)
		}
	}
	return k
}

// plainWords need no quoting, in a shell or for sed.
var plainWords = regexp.MustCompile(`^[\w/:.@ -]+$`)

// switchCommands move a drained node to another runtime. The old one's remaining pods must go, as they hold ports and addresses.
func (k kubelet) switchCommands(endpoint string) []string {
	files := strings.Join(k.files, " ")
	commands := []string{
		"kubectl drain NODE --ignore-daemonsets --delete-emptydir-data",
		"sudo systemctl stop kubelet",
		"sudo crictl --runtime-endpoint " + k.endpoint + " --image-endpoint " + k.endpoint + " rmp --all --force",
	}
	if len(k.files) > 0 && plainWords.MatchString(k.endpoint+endpoint+files) {
		commands = append(commands, "sudo sed -i 's|"+k.endpoint+"|"+endpoint+"|' "+files)
	} else {
		commands = append(commands, "# Set the flag below in the kubelet's unit.")
	}
	if strings.Contains(files, adminUnitDir) {
		commands = append(commands, "sudo systemctl daemon-reload")
	}
	if exists(kubeadmFlags) && !exists(instanceConfig) {
		commands = append(commands, "kubectl annotate node NODE --overwrite kubeadm.alpha.kubernetes.io/cri-socket="+endpoint)
	}
	return append(commands, "sudo systemctl start kubelet", "kubectl uncordon NODE")
}
