package translate

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A fate is what becomes of a field, shown by laying sample over base.
type fate struct {
	kind         fateKind
	base, sample string
}

type fateKind int

const (
	toDocker  fateKind = iota // It changes the container, and not only our label.
	toRecord                  // It is stored for the status, or for the shim to act on.
	toPodFile                 // It changes resolv.conf.
	refusal                   // It fails, by name.
	inShim                    // It never reaches Docker: the shim or CNI takes it from the request.
	inert                     // It asks for nothing. docs/features.md says why.
)

func security(text string) string   { return "linux{security_context{" + text + "}}" }
func namespaces(text string) string { return security("namespace_options{" + text + "}") }
func resources(text string) string  { return "linux{resources{" + text + "}}" }

// These are the fates in a pod with a pause container. hooked_test.go has those that differ in other pods.

// sharedFates are those of the fields that a sandbox and a container both have. A row for a message covers all its fields.
var sharedFates = map[string]fate{
	"metadata.name":    {toDocker, "", `metadata{name:"other"}`},
	"metadata.attempt": {toDocker, "", `metadata{attempt:3}`},
	"labels":           {toDocker, "", `labels{key:"a" value:"b"}`},
	"annotations":      {toDocker, "", `annotations{key:"a" value:"b"}`},
	"windows":          {refusal, "", `windows{}`},

	namespacesField + ".pid":            {toDocker, "", namespaces("pid:NODE")},
	namespacesField + ".ipc":            {toDocker, "", namespaces("ipc:NODE")},
	namespacesField + ".userns_options": {refusal, "", namespaces("userns_options{mode:POD uids{length:9} gids{length:9}}")},

	securityField + ".selinux_options.user":   {toDocker, "", security(`selinux_options{user:"u"}`)},
	securityField + ".selinux_options.role":   {toDocker, "", security(`selinux_options{role:"r"}`)},
	securityField + ".selinux_options.type":   {toDocker, "", security(`selinux_options{type:"t"}`)},
	securityField + ".selinux_options.level":  {toDocker, "", security(`selinux_options{level:"s0"}`)},
	securityField + ".run_as_user.value":      {toDocker, "", security("run_as_user{value:7}")},
	securityField + ".run_as_group.value":     {toDocker, security("run_as_user{value:7}"), security("run_as_group{value:8}")},
	securityField + ".supplemental_groups":    {toDocker, "", security("supplemental_groups:9")},
	securityField + ".seccomp.profile_type":   {toDocker, "", security("seccomp{profile_type:RuntimeDefault}")},
	securityField + ".seccomp.localhost_ref":  {toDocker, "", security(`seccomp{profile_type:Localhost localhost_ref:"/p"}`)},
	securityField + ".seccomp_profile_path":   {toDocker, "", security(`seccomp_profile_path:"runtime/default"`)},
	securityField + ".apparmor.profile_type":  {toDocker, "", security("apparmor{profile_type:Unconfined}")},
	securityField + ".apparmor.localhost_ref": {toDocker, "", security(`apparmor{profile_type:Localhost localhost_ref:"p"}`)},
}

var sandboxFates = map[string]fate{
	"metadata.uid":                 {toDocker, "", `metadata{uid:"other"}`},
	"metadata.namespace":           {toDocker, "", `metadata{namespace:"other"}`},
	"hostname":                     {toDocker, "", `hostname:"h"`},
	"log_directory":                {toRecord, "", `log_directory:"/logs"`},
	"dns_config.servers":           {toPodFile, "", `dns_config{servers:"10.0.0.1"}`},
	"dns_config.searches":          {toPodFile, "", `dns_config{searches:"a.b"}`},
	"dns_config.options":           {toPodFile, "", `dns_config{options:"ndots:5"}`},
	"port_mappings.protocol":       {inShim, "", `port_mappings{protocol:SCTP}`},
	"port_mappings.container_port": {inShim, "", `port_mappings{container_port:80}`},
	"port_mappings.host_port":      {inShim, "", `port_mappings{container_port:80 host_port:81}`},
	"port_mappings.host_ip":        {inShim, "", `port_mappings{host_ip:"127.0.0.1"}`},
	"linux.cgroup_parent":          {toDocker, "", `linux{cgroup_parent:"/pods"}`},
	"linux.sysctls":                {toDocker, "", `linux{sysctls{key:"kernel.shm_rmid_forced" value:"1"}}`},
	"linux.overhead":               {inShim, "", `linux{overhead{cpu_shares:5}}`},
	"linux.resources":              {inShim, "", `linux{resources{cpu_shares:5}}`},

	namespacesField + ".network":                  {toDocker, "", namespaces("network:NODE")},
	namespacesField + ".target_id":                {toRecord, "", namespaces(`target_id:"x"`)},
	securityField + ".privileged":                 {toRecord, "", security("privileged:true")},
	securityField + ".readonly_rootfs":            {inert, "", security("readonly_rootfs:true")},
	securityField + ".supplemental_groups_policy": {inert, "", security("supplemental_groups_policy:Strict")},
}

const (
	bind        = `container_path:"/in" host_path:"/out" `
	imageVolume = `container_path:"/in" readonly:true image{image:"data:1" `
	device      = `container_path:"/dev/in" host_path:"/dev/out" `
	limited     = "memory_limit_in_bytes:100000000"
)

// In these rows, sample replaces a list in base rather than adding to it.
var containerFates = map[string]fate{
	"image.image":                {toRecord, "", `image{image:"other"}`},
	"image.user_specified_image": {toRecord, "", `image{user_specified_image:"other"}`},
	"image.runtime_handler":      {toRecord, "", `image{runtime_handler:"runc"}`},
	"image.annotations":          {inert, "", `image{annotations{key:"a" value:"b"}}`},
	"image.image_ref":            {inert, "", `image{image_ref:"x"}`},

	"command":     {toDocker, "", `command:"sh"`},
	"args":        {toDocker, "", `args:"-c"`},
	"working_dir": {toDocker, "", `working_dir:"/w"`},
	"envs.key":    {toDocker, `envs{key:"A"}`, `envs{key:"B"}`},
	"envs.value":  {toDocker, `envs{key:"A"}`, `envs{key:"A" value:"1"}`},
	"log_path":    {toDocker, "", `log_path:"0.log"`},
	"stdin":       {toDocker, "", "stdin:true"},
	"stdin_once":  {toDocker, "", "stdin_once:true"},
	"tty":         {toDocker, "", "tty:true"},
	"stop_signal": {toDocker, "", "stop_signal:SIGNAL_SIGUSR1"},

	"mounts.container_path":             {toDocker, "mounts{" + bind + "}", `mounts{container_path:"/other" host_path:"/out"}`},
	"mounts.host_path":                  {toDocker, "mounts{" + bind + "}", `mounts{container_path:"/in" host_path:"/other"}`},
	"mounts.readonly":                   {toDocker, "mounts{" + bind + "}", "mounts{" + bind + "readonly:true}"},
	"mounts.propagation":                {toDocker, "mounts{" + bind + "}", "mounts{" + bind + "propagation:PROPAGATION_BIDIRECTIONAL}"},
	"mounts.recursive_read_only":        {toDocker, "mounts{" + bind + "readonly:true}", "mounts{" + bind + "readonly:true recursive_read_only:true}"},
	"mounts.selinux_relabel":            {toRecord, "mounts{" + bind + "}", "mounts{" + bind + "selinux_relabel:true}"},
	"mounts.uidMappings":                {refusal, "", "mounts{" + bind + "uidMappings{length:1}}"},
	"mounts.gidMappings":                {refusal, "", "mounts{" + bind + "gidMappings{length:1}}"},
	"mounts.mount_options":              {refusal, "", "mounts{" + bind + `mount_options:"noexec"}`},
	"mounts.image.image":                {toDocker, "mounts{" + imageVolume + "}}", `mounts{container_path:"/in" readonly:true image{image:"data:2"}}`},
	"mounts.image.user_specified_image": {toRecord, "mounts{" + imageVolume + "}}", "mounts{" + imageVolume + `user_specified_image:"x"}}`},
	"mounts.image.runtime_handler":      {toRecord, "mounts{" + imageVolume + "}}", "mounts{" + imageVolume + `runtime_handler:"runc"}}`},
	"mounts.image.annotations":          {toRecord, "mounts{" + imageVolume + "}}", "mounts{" + imageVolume + `annotations{key:"a" value:"b"}}}`},
	"mounts.image.image_ref":            {inert, "mounts{" + imageVolume + "}}", "mounts{" + imageVolume + `image_ref:"x"}}`},
	"mounts.image_sub_path":             {toDocker, "mounts{" + imageVolume + "}}", "mounts{" + imageVolume + `} image_sub_path:"sub"}`},

	"devices.container_path": {toDocker, "devices{" + device + "}", `devices{container_path:"/dev/x" host_path:"/dev/out"}`},
	"devices.host_path":      {toDocker, "devices{" + device + "}", `devices{container_path:"/dev/in" host_path:"/dev/x"}`},
	"devices.permissions":    {toDocker, "devices{" + device + "}", "devices{" + device + `permissions:"r"}`},
	"CDI_devices.name":       {toDocker, "", `CDI_devices{name:"vendor.example/gpu=0"}`},

	"linux.resources.cpu_period":                 {toDocker, "", resources("cpu_period:100000")},
	"linux.resources.cpu_quota":                  {toDocker, "", resources("cpu_quota:50000")},
	"linux.resources.cpu_shares":                 {toDocker, "", resources("cpu_shares:512")},
	"linux.resources.cpuset_cpus":                {toDocker, "", resources(`cpuset_cpus:"0"`)},
	"linux.resources.cpuset_mems":                {toDocker, "", resources(`cpuset_mems:"0"`)},
	"linux.resources.oom_score_adj":              {toDocker, "", resources("oom_score_adj:-997")},
	"linux.resources.memory_limit_in_bytes":      {toDocker, "", resources(limited)},
	"linux.resources.memory_swap_limit_in_bytes": {toDocker, resources(limited), resources("memory_swap_limit_in_bytes:200000000")},
	"linux.resources.hugepage_limits.page_size":  {toRecord, "", resources(`hugepage_limits{page_size:"2MB"}`)},
	"linux.resources.hugepage_limits.limit":      {toRecord, "", resources("hugepage_limits{limit:2097152}")},
	"linux.resources.unified":                    {toRecord, "", resources(`unified{key:"memory.high" value:"max"}`)},

	namespacesField + ".network":   {refusal, "", namespaces("network:NODE")}, // In a pod with a network of its own.
	namespacesField + ".target_id": {toDocker, namespaces(`pid:TARGET target_id:"a"`), namespaces(`target_id:"b"`)},

	securityField + ".capabilities.add_capabilities":         {toDocker, "", security(`capabilities{add_capabilities:"NET_ADMIN"}`)},
	securityField + ".capabilities.drop_capabilities":        {toDocker, "", security(`capabilities{drop_capabilities:"ALL"}`)},
	securityField + ".capabilities.add_ambient_capabilities": {refusal, "", security(`capabilities{add_ambient_capabilities:"KILL"}`)},
	securityField + ".privileged":                            {toDocker, "", security("privileged:true")},
	securityField + ".run_as_username":                       {toDocker, "", security(`run_as_username:"web"`)},
	securityField + ".readonly_rootfs":                       {toDocker, "", security("readonly_rootfs:true")},
	securityField + ".supplemental_groups_policy":            {toDocker, "", security("supplemental_groups_policy:Strict")},
	securityField + ".no_new_privs":                          {toDocker, "", security("no_new_privs:true")},
	securityField + ".masked_paths":                          {toDocker, "", security(`masked_paths:"/proc/kcore"`)},
	securityField + ".readonly_paths":                        {toDocker, "", security(`readonly_paths:"/proc/sys"`)},
	securityField + ".apparmor_profile":                      {toDocker, "", security(`apparmor_profile:"unconfined"`)},
}

// An outcome is all that translation makes of a config.
type outcome struct {
	spec           Spec
	record, resolv string
}

func TestEverySandboxFieldIsHonouredOrRefused(t *testing.T) {
	checkFates(t, (&runtimeapi.PodSandboxConfig{}).ProtoReflect().Descriptor(), sandboxFates, func(base, sample string) (outcome, error) {
		config := podConfig(t, base, sample)
		spec, err := sandboxSpec(config, capableNode)
		return outcome{spec: spec, resolv: string(ResolvConf(config.GetDnsConfig()))}, err
	})
}

func TestEveryContainerFieldIsHonouredOrRefused(t *testing.T) {
	checkFates(t, (&runtimeapi.ContainerConfig{}).ProtoReflect().Descriptor(), containerFates, func(base, sample string) (outcome, error) {
		if sample != "" && !strings.HasPrefix(sample, "linux") {
			base = ""
		}
		spec, err := containerSpec(t, containerConfig(t, base, sample), capableNode)
		return outcome{spec: spec}, err
	})
}

func checkFates(t *testing.T, message protoreflect.MessageDescriptor, own map[string]fate, translate func(base, sample string) (outcome, error)) {
	t.Helper()
	doc, err := os.ReadFile("../../../docs/features.md")
	if err != nil {
		t.Fatal(err)
	}
	run := func(base, sample string) (outcome, error) {
		o, err := translate(base, sample)
		if err == nil {
			o.record = o.spec.Config.Labels[RecordLabel]
			delete(o.spec.Config.Labels, RecordLabel)
			o.spec.Record = nil
		}
		return o, err
	}
	var walk func(prefix string, message protoreflect.MessageDescriptor, documented bool)
	walk = func(prefix string, message protoreflect.MessageDescriptor, documented bool) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			name, path := string(field.Name()), prefix+string(field.Name())
			documented := documented || strings.Contains(string(doc), "`"+name+"`")
			row, listed := own[path]
			if !listed {
				row, listed = sharedFates[path]
			}
			switch {
			case !listed && field.Message() != nil && !field.IsMap():
				// These hold so many settings that each needs its own mention.
				broad := name == "linux" || name == "security_context" || name == "resources" || name == "mounts"
				walk(path+".", field.Message(), documented && !broad)
			case !listed:
				t.Errorf("%s is neither handled nor refused", path)
			case !documented:
				t.Errorf("docs/features.md doesn't mention %s", path)
			default:
				before, baseErr := run(row.base, "")
				after, err := run(row.base, row.sample)
				if got := observedFate(name, before, after, err); baseErr != nil || got != min(row.kind, inShim) {
					t.Errorf("%s: fate %d, want %d (errors: %v, %v)", path, got, row.kind, baseErr, err)
				}
			}
		}
	}
	walk("", message, false)
}

func observedFate(name string, before, after outcome, err error) fateKind {
	switch {
	case err != nil && strings.Contains(err.Error(), name+":"):
		return refusal
	case err != nil:
		return -1
	case !reflect.DeepEqual(before.spec, after.spec):
		return toDocker
	case before.record != after.record:
		return toRecord
	case before.resolv != after.resolv:
		return toPodFile
	}
	return inShim
}
