package translate

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	maxHostname = 64 // The kernel's limit.
	maxPort     = 65535
	lineBreaks  = "\r\n"

	securityField   = "linux.security_context"
	namespacesField = securityField + ".namespace_options"
)

// CheckSandbox refuses a config that no node could run, before anything is done about it.
func CheckSandbox(config *runtimeapi.PodSandboxConfig) error {
	if config == nil {
		return invalid("config", "required")
	}
	metadata, security := config.GetMetadata(), config.GetLinux().GetSecurityContext()
	errs := []error{
		required("metadata.name", metadata.GetName()),
		required("metadata.namespace", metadata.GetNamespace()),
		required("metadata.uid", metadata.GetUid()),
		checkEnums("", config.ProtoReflect()),
		checkLines("hostname", config.GetHostname()),
		checkLogDirectory(config.GetLogDirectory()),
		checkDNS(config.GetDnsConfig()),
		checkPorts(config.GetPortMappings()),
		checkSysctls(config.GetLinux().GetSysctls()),
		checkNamespaces(security.GetNamespaceOptions()),
		checkIDs(security.GetRunAsUser(), security.GetRunAsGroup(), security.GetSupplementalGroups()),
		checkProfiles(security),
	}
	if len(config.GetHostname()) > maxHostname {
		errs = append(errs, invalid("hostname", "longer than %d bytes", maxHostname))
	}
	if security.GetRunAsGroup() != nil && security.GetRunAsUser() == nil {
		errs = append(errs, invalid(securityField+".run_as_group", "needs run_as_user"))
	}
	if security.GetNamespaceOptions().GetPid() == runtimeapi.NamespaceMode_TARGET {
		errs = append(errs, invalid(namespacesField+".pid", "a sandbox can't have a TARGET"))
	}
	if config.GetWindows() != nil {
		errs = append(errs, unsupported("windows", "this is a Linux node"))
	}
	return cmp.Or(errs...)
}

// CheckContainer refuses a config that no node could run, before anything is done about it.
func CheckContainer(config *runtimeapi.ContainerConfig, pod *runtimeapi.PodSandboxConfig) error {
	if config == nil {
		return invalid("config", "required")
	}
	security := config.GetLinux().GetSecurityContext()
	errs := []error{
		required("metadata.name", config.GetMetadata().GetName()),
		CheckImageRef("image.image", config.GetImage().GetImage()),
		checkEnums("", config.ProtoReflect()),
		checkText("command", config.GetCommand()...),
		checkText("args", config.GetArgs()...),
		checkText("working_dir", config.GetWorkingDir()),
		checkEnv(config.GetEnvs()),
		checkLogDirectory(pod.GetLogDirectory()),
		checkMounts(config.GetMounts()),
		checkDevices(config),
		CheckResources("linux.resources", config.GetLinux().GetResources()),
		checkNamespaces(security.GetNamespaceOptions()),
		checkIDs(security.GetRunAsUser(), security.GetRunAsGroup(), security.GetSupplementalGroups()),
		checkProfiles(security),
	}
	if path := config.GetLogPath(); path != "" && (!isInside(path) || filepath.Clean(path) == ".") {
		errs = append(errs, invalid("log_path", "%q is not a file inside log_directory", path))
	}
	switch named := security.GetRunAsUsername() != ""; {
	case named && security.GetRunAsUser() != nil:
		errs = append(errs, invalid(securityField+".run_as_username", "can't be given with run_as_user"))
	case strings.Contains(security.GetRunAsUsername(), ":"):
		errs = append(errs, invalid(securityField+".run_as_username", "holds a colon"))
	case !named && security.GetRunAsUser() == nil && security.GetRunAsGroup() != nil:
		errs = append(errs, invalid(securityField+".run_as_group", "needs run_as_user or run_as_username"))
	}
	if config.GetWindows() != nil {
		errs = append(errs, unsupported("windows", "this is a Linux node"))
	}
	return cmp.Or(errs...)
}

func required(field, value string) error {
	if value == "" {
		return invalid(field, "required")
	}
	return nil
}

// checkEnums refuses values that a newer client may know: acting on the default would be a guess.
func checkEnums(prefix string, message protoreflect.Message) (err error) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		name := prefix + string(field.Name())
		switch {
		case field.IsMap():
		case field.Message() != nil && field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				err = checkEnums(fmt.Sprintf("%s[%d].", name, i), value.List().Get(i).Message())
			}
		case field.Message() != nil:
			err = checkEnums(name+".", value.Message())
		case field.Enum() != nil && !field.IsList() && field.Enum().Values().ByNumber(value.Enum()) == nil:
			err = invalid(name, "unknown value %d", value.Enum())
		}
		return err == nil
	})
	return err
}

// checkText refuses what would cut a C string short. It doesn't quote the text, which may be secret.
func checkText(field string, texts ...string) error {
	if slices.ContainsFunc(texts, func(text string) bool { return strings.ContainsRune(text, 0) }) {
		return invalid(field, "holds a NUL byte")
	}
	return nil
}

// checkLines refuses what would add a line to a file such as resolv.conf. A line break at the end,
// which YAML easily leaves there, adds none.
func checkLines(field string, texts ...string) error {
	for _, text := range texts {
		if strings.ContainsAny(strings.TrimRight(text, lineBreaks), lineBreaks+"\x00") {
			return invalid(field, "%q holds a line break or a NUL byte", text)
		}
	}
	return nil
}

func checkAbsolute(field, path string) error {
	if !filepath.IsAbs(path) {
		return invalid(field, "%q is not an absolute path", path)
	}
	return checkText(field, path)
}

// isInside reports whether a path stays within whatever folder it is joined to.
func isInside(path string) bool {
	return filepath.IsLocal(path) && !strings.ContainsRune(path, 0)
}

func checkLogDirectory(dir string) error {
	if dir == "" {
		return nil
	}
	if slices.Contains(strings.Split(dir, "/"), "..") {
		return invalid("log_directory", "%q holds a .. element", dir)
	}
	return checkAbsolute("log_directory", dir)
}

// checkDNS leaves the meaning to the pod's resolver: the kubelet passes on the node's lines unchecked.
func checkDNS(dns *runtimeapi.DNSConfig) error {
	return errors.Join(
		checkLines("dns_config.servers", dns.GetServers()...),
		checkLines("dns_config.searches", dns.GetSearches()...),
		checkLines("dns_config.options", dns.GetOptions()...),
	)
}

// checkPorts leaves host_ip to the CNI plugins. Kubernetes doesn't check it either.
func checkPorts(ports []*runtimeapi.PortMapping) error {
	for i, port := range ports {
		field := fmt.Sprintf("port_mappings[%d]", i)
		switch host, inside := port.GetHostPort(), port.GetContainerPort(); {
		case host < 0 || host > maxPort:
			return invalid(field+".host_port", "%d is not a port", host)
		case inside < 0 || inside > maxPort || inside == 0 && host != 0:
			return invalid(field+".container_port", "%d is not a port", inside)
		}
	}
	return nil
}

// checkEnv never quotes a value. One that is not UTF-8 passes, and is mangled by JSON just as on containerd.
func checkEnv(envs []*runtimeapi.KeyValue) error {
	for i, env := range envs {
		key, value := env.GetKey(), env.GetValue()
		switch {
		case key == "" || strings.ContainsAny(key, "=\x00"):
			return invalid(fmt.Sprintf("envs[%d].key", i), "must be a name without = or NUL")
		case slices.Contains(value, 0):
			return invalid(fmt.Sprintf("envs[%d].value", i), "the value of %s holds a NUL byte", key)
		}
	}
	return nil
}
