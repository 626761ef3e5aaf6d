package translate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// SandboxOOMScore puts the pause last in line but for the node's own daemons: its death ends the pod.
const SandboxOOMScore = -998

// SandboxInput is a checked request, with what was looked up for it.
type SandboxInput struct {
	Config       *runtimeapi.PodSandboxConfig
	Handler      string
	Runtime      string   // Docker's name for Handler. For a pause container it may be empty, for the default.
	Runsc        []string // The command of a runtime that is gVisor.
	PauseImage   string
	CgroupParent string // As Docker takes it.
	Seccomp      []byte // The file that SeccompProfile names.
	CreatedAt    int64
	Features     Features
}

// SandboxSpec describes the pause container, which holds a pod's namespaces and does nothing else.
func SandboxSpec(in SandboxInput) (Spec, error) {
	security := in.Config.GetLinux().GetSecurityContext()
	sandbox, sysctls := sandboxRecord(in), startSysctls(in.Config)
	if domain, ok := sysctls[domainSysctl]; ok {
		sandbox.UtsSysctls = map[string]string{domainSysctl: domain}
	}
	if PodUsers(sandbox) != nil {
		return Spec{}, unsupported(usernsField, "it needs a pod without a pause container; see dockshim doctor")
	}
	labels, err := dockerLabels(&pb.Label{Kind: &pb.Label_Sandbox{Sandbox: sandbox}})
	if err != nil {
		return Spec{}, err
	}
	if err := in.Features.check(); err != nil {
		return Spec{}, err
	}
	options, err := confinement(security, in.Seccomp, in.Features)
	if err != nil {
		return Spec{}, err
	}

	config := &container.Config{Image: in.PauseImage, Hostname: in.Config.GetHostname(), Labels: labels, Healthcheck: noHealthCheck()}
	if uid := security.GetRunAsUser(); uid != nil {
		config.User = fmt.Sprint(uid.GetValue())
	}
	if gid := security.GetRunAsGroup(); gid != nil {
		config.User += fmt.Sprint(":", gid.GetValue())
	}

	// The pause needs no rights, whatever its pod's containers may have.
	host := newHostConfig(in.CgroupParent, in.Runtime, in.Features)
	host.SecurityOpt = slices.Concat(options, []string{noNewPrivileges(true)})
	host.CapDrop = []string{allCapabilities}
	host.ReadonlyRootfs = true
	host.GroupAdd = decimals(security.GetSupplementalGroups())
	host.CPUShares = minShares
	host.OomScoreAdj = int(max(SandboxOOMScore, in.Features.MinOOMScore))
	host.Sysctls = sysctls
	host.LogConfig.Type = "none"
	setSandboxNamespaces(config, host, sandbox.GetNamespaces())
	return Spec{Name: SandboxName(sandbox.GetMetadata()), Config: config, Host: host}, nil
}

func sandboxRecord(in SandboxInput) *pb.Sandbox {
	security := in.Config.GetLinux().GetSecurityContext()
	return &pb.Sandbox{
		Metadata:       in.Config.GetMetadata(),
		CreatedAt:      in.CreatedAt,
		Labels:         in.Config.GetLabels(),
		Annotations:    in.Config.GetAnnotations(),
		RuntimeHandler: in.Handler,
		Namespaces:     cmp.Or(security.GetNamespaceOptions(), &runtimeapi.NamespaceOption{}),
		LogDirectory:   in.Config.GetLogDirectory(),
		Privileged:     security.GetPrivileged(),
		ShimBuild:      in.Features.ShimBuild,
	}
}

// ResolvConf renders a checked DNS config, with its lines in containerd's order.
func ResolvConf(dns *runtimeapi.DNSConfig) []byte {
	var text []byte
	line := func(keyword string, words ...string) {
		if len(words) == 0 {
			return
		}
		text = append(text, keyword...)
		for _, word := range words {
			text = append(text, " "+strings.TrimRight(word, lineBreaks)...)
		}
		text = append(text, '\n')
	}
	line("search", dns.GetSearches()...)
	for _, server := range dns.GetServers() {
		line("nameserver", server)
	}
	line("options", dns.GetOptions()...)
	return text
}
