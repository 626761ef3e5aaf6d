package translate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	allCapabilities = "ALL"

	defaultProfile    = runtimeapi.SecurityProfile_RuntimeDefault
	unconfinedProfile = runtimeapi.SecurityProfile_Unconfined
	localhostProfile  = runtimeapi.SecurityProfile_Localhost
)

// SecurityContext is what a sandbox's and a container's have in common.
type SecurityContext interface {
	GetSeccomp() *runtimeapi.SecurityProfile
	GetApparmor() *runtimeapi.SecurityProfile
	GetSelinuxOptions() *runtimeapi.SELinuxOption
	ProtoReflect() protoreflect.Message
}

// SeccompProfile is the profile asked for, in either of CRI's forms, or nil.
func SeccompProfile(security SecurityContext) *runtimeapi.SecurityProfile {
	return profile(security.GetSeccomp(), security, "seccomp_profile_path")
}

// AppArmorProfile is the profile asked for, in either of CRI's forms, or nil.
func AppArmorProfile(security SecurityContext) *runtimeapi.SecurityProfile {
	return profile(security.GetApparmor(), security, "apparmor_profile")
}

// profile falls back on the deprecated string field, which not every context has.
func profile(given *runtimeapi.SecurityProfile, security SecurityContext, deprecated protoreflect.Name) *runtimeapi.SecurityProfile {
	message := security.ProtoReflect()
	field := message.Descriptor().Fields().ByName(deprecated)
	if given != nil || field == nil || !message.Has(field) {
		return given
	}
	switch name := message.Get(field).String(); name {
	case "runtime/default", "docker/default":
		return &runtimeapi.SecurityProfile{ProfileType: defaultProfile}
	case "unconfined":
		return &runtimeapi.SecurityProfile{ProfileType: unconfinedProfile}
	default:
		// Without the prefix there is no ref, which checkProfiles refuses.
		_, ref, _ := strings.Cut(name, "localhost/")
		return &runtimeapi.SecurityProfile{ProfileType: localhostProfile, LocalhostRef: ref}
	}
}

func checkProfiles(security SecurityContext) error {
	check := func(field string, p *runtimeapi.SecurityProfile) error {
		if (p.GetProfileType() == localhostProfile) != (p.GetLocalhostRef() != "") {
			return invalid(securityField+field+".localhost_ref", "must be given for a Localhost profile, and for no other")
		}
		return nil
	}
	errs := []error{check(".seccomp", SeccompProfile(security)), check(".apparmor", AppArmorProfile(security))}
	if path := SeccompProfile(security).GetLocalhostRef(); path != "" {
		errs = append(errs, checkAbsolute(securityField+".seccomp.localhost_ref", path))
	}
	return cmp.Or(errs...)
}

func setSecurity(host *container.HostConfig, in ContainerInput) (err error) {
	security := in.Config.GetLinux().GetSecurityContext()
	host.ReadonlyRootfs = security.GetReadonlyRootfs()
	// To Docker, nil means its own defaults and empty means none.
	host.MaskedPaths, host.ReadonlyPaths = []string{}, []string{}

	if security.GetPrivileged() {
		// The request's own sandbox config counts too: a debug container may be the pod's first privileged one.
		if !in.Sandbox.GetPrivileged() && !in.SandboxConfig.GetLinux().GetSecurityContext().GetPrivileged() {
			return invalid(securityField+".privileged", "the sandbox is not privileged")
		}
		host.Privileged, host.CgroupnsMode = true, container.CgroupnsModeHost
	} else {
		host.MaskedPaths = append(host.MaskedPaths, security.GetMaskedPaths()...)
		host.ReadonlyPaths = append(host.ReadonlyPaths, security.GetReadonlyPaths()...)
		host.CapAdd, host.CapDrop = capabilityChanges(security.GetCapabilities(), in.Features.Capabilities)
		host.SecurityOpt, err = confinement(security, in.Seccomp, in.Features)
	}
	host.SecurityOpt = append(host.SecurityOpt, noNewPrivileges(security.GetNoNewPrivs()))
	return err
}

// noNewPrivileges is sent when false too, or the default in daemon.json would decide.
func noNewPrivileges(on bool) string { return "no-new-privileges=" + strconv.FormatBool(on) }

// confinement returns Docker's security options for seccomp, AppArmor and SELinux.
func confinement(security SecurityContext, seccompFile []byte, node Features) ([]string, error) {
	var options []string
	switch seccomp := SeccompProfile(security); {
	case seccomp == nil || seccomp.GetProfileType() == unconfinedProfile:
		options = append(options, "seccomp=unconfined")
	case !node.Seccomp:
		return nil, unsupported(securityField+".seccomp", "this Docker lacks seccomp")
	case seccomp.GetProfileType() == localhostProfile:
		text, err := compactSeccomp(seccomp.GetLocalhostRef(), seccompFile)
		if err != nil {
			return nil, err
		}
		options = append(options, "seccomp="+text)
	case node.SeccompOffByDefault:
		options = append(options, "seccomp=builtin")
	}

	switch apparmor := AppArmorProfile(security); {
	case apparmor == nil:
	case apparmor.GetProfileType() == unconfinedProfile:
		options = append(options, "apparmor=unconfined")
	case !node.AppArmor:
		return nil, unsupported(securityField+".apparmor", "this Docker lacks AppArmor")
	case apparmor.GetProfileType() == localhostProfile:
		options = append(options, "apparmor="+AppArmorName(security))
	}

	// Like containerd without enable_selinux, a Docker without --selinux-enabled confines nothing by label.
	if node.SELinux {
		options = append(options, SELinuxLabels(security)...)
	}
	return options, nil
}

// VolumeLabel is the SELinux label for a container's volumes. Docker gives a privileged container a level
// of its own, which would lock the pod's other containers out, so it is the pod's unless another was asked for.
func VolumeLabel(security *runtimeapi.LinuxContainerSecurityContext, containerLabel, podLabel string) string {
	if security.GetPrivileged() || len(SELinuxLabels(security)) == 0 {
		return cmp.Or(podLabel, containerLabel)
	}
	return containerLabel
}

// AppArmorName is the Localhost profile asked for, if any, as the kernel names it.
func AppArmorName(security SecurityContext) string {
	return strings.TrimPrefix(AppArmorProfile(security).GetLocalhostRef(), "localhost/")
}

// SELinuxLabels are Docker's security options for the parts of a label that are given.
func SELinuxLabels(security SecurityContext) []string {
	label := security.GetSelinuxOptions()
	var options []string
	for _, part := range [][2]string{{"user", label.GetUser()}, {"role", label.GetRole()}, {"type", label.GetType()}, {"level", label.GetLevel()}} {
		if part[1] != "" {
			options = append(options, "label="+part[0]+":"+part[1])
		}
	}
	return options
}

// compactSeccomp checks a profile now, which Docker would do only at the start.
func compactSeccomp(path string, text []byte) (string, error) {
	var (
		compact bytes.Buffer
		parsed  struct {
			DefaultAction string `json:"defaultAction"`
		}
	)
	if err := cmp.Or(json.Unmarshal(text, &parsed), json.Compact(&compact, text)); err != nil {
		return "", invalid(securityField+".seccomp", "%s: %v", path, err)
	}
	// Docker takes such a profile to mean no seccomp at all.
	if parsed.DefaultAction == "" {
		return "", invalid(securityField+".seccomp", "%s has no defaultAction", path)
	}
	return compact.String(), nil
}

// capabilityChanges lets a drop beat an add, as other CRI runtimes do. Docker would do the reverse.
func capabilityChanges(asked *runtimeapi.Capability, known []string) (add, drop []string) {
	add, drop = capabilityNames(asked.GetAddCapabilities(), known), capabilityNames(asked.GetDropCapabilities(), known)
	// Docker 20.10 takes ALL for more than it may have itself, and then fails the start.
	if slices.Contains(add, allCapabilities) && !slices.Contains(drop, allCapabilities) {
		add = slices.Clone(known)
	}
	return slices.DeleteFunc(add, func(name string) bool { return slices.Contains(drop, name) }), drop
}

// ambientCapabilities lets a drop beat an add too.
func ambientCapabilities(asked *runtimeapi.Capability, known []string) []string {
	names, drop := capabilityNames(asked.GetAddAmbientCapabilities(), known), capabilityNames(asked.GetDropCapabilities(), known)
	if slices.Contains(names, allCapabilities) && !slices.Contains(drop, allCapabilities) {
		names = slices.Clone(known)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == allCapabilities || slices.Contains(drop, name) })
}

// capabilityNames spells names as Docker does. It leaves out those that Docker doesn't know, as runc
// does with its own: Docker would refuse them, and a container never has one.
func capabilityNames(asked, known []string) []string {
	var names []string
	for _, name := range asked {
		name = strings.TrimPrefix(strings.ToUpper(name), "CAP_")
		if name == allCapabilities {
			names = append(names, name)
		} else if slices.Contains(known, "CAP_"+name) {
			names = append(names, "CAP_"+name)
		}
	}
	return names
}
