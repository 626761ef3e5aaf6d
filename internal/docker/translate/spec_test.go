package translate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

func TestMalformedConfigsAreRefusedByName(t *testing.T) {
	check := func(fragment, field string, err error) {
		t.Helper()
		if !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), field+":") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want InvalidArgument for %s", fragment, err, field)
		}
	}
	for fragment, field := range map[string]string{
		`hostname:"a\nb"`: "hostname",
		`hostname:"` + strings.Repeat("h", 65) + `"`:            "hostname",
		`log_directory:"/var/log/../../etc"`:                    "log_directory",
		`log_directory:"logs"`:                                  "log_directory",
		`dns_config{servers:"fe80::1%a\nsearch x"}`:             "dns_config.servers",
		`dns_config{searches:"a\nnameserver 1.1.1.1"}`:          "dns_config.searches",
		`port_mappings{host_port:70000 container_port:1}`:       "port_mappings[0].host_port",
		`port_mappings{host_port:80}`:                           "port_mappings[0].container_port",
		`port_mappings{} port_mappings{protocol:9}`:             "port_mappings[1].protocol",
		security("run_as_group{value:1}"):                       "run_as_group",
		security("run_as_user{value:-1}"):                       "run_as_user",
		namespaces("pid:7"):                                     "namespace_options.pid",
		security(`seccomp_profile_path:"/no/prefix"`):           "localhost_ref",
		security(`apparmor{localhost_ref:"but not Localhost"}`): "localhost_ref",
	} {
		check(fragment, field, CheckSandbox(podConfig(t, fragment)))
	}
	for fragment, field := range map[string]string{
		`image{image:"../Up"}`:                               "image.image",
		`args:"hunter2\000"`:                                 "args",
		`envs{key:"A=hunter2"}`:                              "envs[0].key",
		`envs{key:"A" value:"hunter2\000"}`:                  "envs[0].value",
		`log_path:"../0.log"`:                                "log_path",
		`log_path:"/etc/passwd"`:                             "log_path",
		`log_path:"a/.."`:                                    "log_path",
		`stop_signal:999`:                                    "stop_signal",
		`mounts{container_path:"/in"}`:                       "mounts[0].host_path",
		`mounts{host_path:"/out"}`:                           "mounts[0].container_path",
		"mounts{" + bind + "recursive_read_only:true}":       "recursive_read_only",
		"mounts{" + imageVolume + `} image_sub_path:"../x"}`: "image_sub_path",
		"devices{" + device + `permissions:"x"}`:             "permissions",
		security(`run_as_username:"nobody"`):                 "run_as_username",
		security(`run_as_username:"web:0"`):                  "run_as_username",
		namespaces("pid:TARGET"):                             "target_id",
	} {
		_, err := containerSpec(t, containerConfig(t, fragment), capableNode)
		check(fragment, field, err)
	}
	check("nil", "config", CheckSandbox(nil))
	check("nil", "config", CheckContainer(nil, nil))
	check("empty", "metadata.name", CheckSandbox(&runtimeapi.PodSandboxConfig{}))
}

func TestWhatDockerLacksIsRefusedByName(t *testing.T) {
	for fragment, field := range map[string]string{
		security("seccomp{}"):                                        "seccomp",
		security("apparmor{}"):                                       "apparmor",
		`CDI_devices{name:"a/b=c"}`:                                  "CDI_devices",
		"mounts{" + imageVolume + "}}":                               "mounts[0].image",
		"mounts{" + bind + "readonly:true recursive_read_only:true}": "recursive_read_only",
	} {
		_, err := containerSpec(t, containerConfig(t, fragment), Features{})
		if !errdefs.IsFailedPrecondition(err) || !strings.Contains(err.Error(), field+": not supported") {
			t.Errorf("%s: got %v", fragment, err)
		}
	}
}

func TestUsers(t *testing.T) {
	for _, c := range []struct{ imageUser, asked, want string }{
		{"", "", "0:0 [0 10]"},
		{"web", "", "33:34 [34 500]"},
		{"web:wheel", "", "33:10 [10 500]"},
		{"1003:1004", "", "1003:1004 [1004]"},
		{"web:wheel", "run_as_user{value:0}", "0:0 [0 10]"},
		{"", "run_as_user{value:33} run_as_group{value:7} supplemental_groups:[9,9]", "33:7 [7 9 500]"},
		{"", `run_as_username:"web" supplemental_groups:9 supplemental_groups_policy:Strict`, "33:34 [9 34]"},
		{"", "run_as_user{value:4000}", "4000:0 [0]"},
	} {
		u, err := ResolveUser(parsed(t, &runtimeapi.LinuxContainerSecurityContext{}, c.asked), &Image{User: c.imageUser}, testAccounts)
		if got := fmt.Sprintf("%d:%d %v", u.GetUid(), u.GetGid(), u.GetSupplementalGroups()); err != nil || got != c.want {
			t.Errorf("USER %q with %q: got %s, %v; want %s", c.imageUser, c.asked, got, err, c.want)
		}
	}
	// Cut to 32 bits, this would be root.
	if u, err := ResolveUser(nil, &Image{User: "sly"}, Accounts{Passwd: []byte("sly:x:4294967296:1::/:/bin/sh\n")}); err == nil {
		t.Errorf("an out-of-range uid gave %v", u)
	}
}

func TestSecurityOptions(t *testing.T) {
	host := func(text string) *container.HostConfig {
		spec, err := containerSpec(t, containerConfig(t, security(text)), capableNode)
		if err != nil {
			t.Fatal(err)
		}
		return spec.Host
	}
	h := host(`capabilities{add_capabilities:["kill","CAP_CHOWN"] drop_capabilities:"KILL"}`)
	if !slices.Equal(h.CapAdd, []string{"CAP_CHOWN"}) || !slices.Equal(h.CapDrop, []string{"CAP_KILL"}) || h.CPUShares != 2 {
		t.Errorf("add %v, drop %v, shares %d", h.CapAdd, h.CapDrop, h.CPUShares)
	}
	h = host(`privileged:true seccomp{} masked_paths:"/proc/kcore" no_new_privs:true`)
	if h.MaskedPaths == nil || len(h.MaskedPaths) > 0 || !slices.Equal(h.SecurityOpt, []string{"no-new-privileges=true"}) {
		t.Errorf("privileged: masked %#v, options %v", h.MaskedPaths, h.SecurityOpt)
	}
}

func TestSeccompProfilesAreCheckedAtOnce(t *testing.T) {
	const want = `{"defaultAction":"SCMP_ACT_ALLOW"}`
	if got, err := compactSeccomp("/p", []byte("{\r\n \"defaultAction\": \"SCMP_ACT_ALLOW\"\r\n}\r\n")); got != want || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, file := range []string{"", "{}", "null", want[:20]} {
		if _, err := compactSeccomp("/p", []byte(file)); !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), "/p") {
			t.Errorf("%q: got %v", file, err)
		}
	}
}

func TestImageNames(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("2", 64)
	image := Image{ID: testImage.ID, User: "1002:5"}.WithNames([]string{"b.example/app" + digest, "app:1", "app" + digest, "app" + digest, "<none>:<none>"})
	got := ImageEntry(image, true)
	want := &runtimeapi.Image{
		Id: testImage.ID, RepoTags: []string{"docker.io/library/app:1"}, RepoDigests: []string{"b.example/app" + digest, "docker.io/library/app" + digest},
		Uid: &runtimeapi.Int64Value{Value: 1002}, Pinned: true,
	}
	if !proto.Equal(got, want) || image.Ref("app:1") != "docker.io/library/app"+digest {
		t.Errorf("got %v, with the ref %s", got, image.Ref("app:1"))
	}
}

func TestSELinuxOptionsNeedNoSELinuxInDocker(t *testing.T) {
	config := containerConfig(t, security(`selinux_options{type:"spc_t" level:"s0"}`))
	for node, want := range map[*Features]bool{{}: false, &capableNode: true} {
		spec, err := containerSpec(t, config, *node)
		if err != nil || slices.Contains(spec.Host.SecurityOpt, "label=type:spc_t") != want {
			t.Errorf("with SELinux %v: got %+v, %v", want, spec.Host, err)
		}
	}
}

func TestVolumesGetThePodsLabelUnlessAnotherIsAskedFor(t *testing.T) {
	for asked, want := range map[string]string{"": "pod", "privileged:true": "pod", `selinux_options{level:"s0:c1"}`: "own"} {
		if got := VolumeLabel(parsed(t, &runtimeapi.LinuxContainerSecurityContext{}, asked), "own", "pod"); got != want {
			t.Errorf("%q: got %s, want %s", asked, got, want)
		}
	}
}

// Released Dockers name a volume's layer after its source: 28 after that alone, and early 29 after the target too, in hex.
func TestImageVolumesHaveShortAndDistinctSources(t *testing.T) {
	image, host := &Image{ID: testImage.ID}, &container.HostConfig{}
	config := containerConfig(t, "mounts{"+imageVolume+"}}", `mounts{container_path:"/other" readonly:true image{image:"data:1"}}`)
	if err := setMounts(Spec{Host: host, Edits: &oci.Edits{Mounts: map[string]oci.Mount{}}}, ContainerInput{Config: config, Volumes: map[string]*Image{"data:1": image}, Features: capableNode}); err != nil {
		t.Fatal(err)
	}
	if first, second := host.Mounts[0].Source, host.Mounts[1].Source; first != "111111111111" || second != "1111111111111" {
		t.Errorf("the sources are %s and %s", first, second)
	}
}

// A named user costs each exec, and so each probe, three looks into the image.
func TestRootAsTheKubeletNamesItIsLeftToDocker(t *testing.T) {
	for asked, want := range map[string]string{
		"run_as_user{value:0}": "", "run_as_user{value:0} run_as_group{value:7}": "0:7",
		"run_as_user{value:0} supplemental_groups_policy:Strict": "0:0", "run_as_user{value:33}": "33:34",
	} {
		if spec, err := containerSpec(t, containerConfig(t, security(asked)), capableNode); err != nil || spec.Config.User != want {
			t.Errorf("%s: got %+v, %v; want the user %q", asked, spec.Config, err, want)
		}
	}
}

func TestTheNewestPauseOnTheNodeStandsIn(t *testing.T) {
	const named = "registry.k8s.io/pause:3.10.1"
	for tags, want := range map[string]string{
		"": named, "example.com/pause:9 registry.k8s.io/pause:latest registry.k8s.io/pause-win:9": named,
		"registry.k8s.io/pause:3.9": "registry.k8s.io/pause:3.9",
		"registry.k8s.io/pause:3.9 registry.k8s.io/pause:3.10.2 registry.k8s.io/pause:3.10": "registry.k8s.io/pause:3.10.2",
	} {
		if got := NewestVersion(named, strings.Fields(tags)); got != want {
			t.Errorf("among %q: got %s, want %s", tags, got, want)
		}
	}
}
