//go:build integration

package parity

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const spyLog = "/run/spy.log"

// plugins stand in for those of real networks.
var plugins = map[string]string{
	// spy ends a chain, and writes down three lines for each ADD and DEL.
	"spy": `#!/bin/sh
config=$(tr -d '\n')
printf '%s\n' "$CNI_COMMAND $CNI_IFNAME $CNI_CONTAINERID" "$CNI_ARGS" "$config" >>` + spyLog + `
[ "$CNI_COMMAND" != ADD ] || printf %s "$config" | /opt/cni/bin/tuning`,
	// own-ipam serves its IPAM itself, as Azure's plugin does.
	"own-ipam": `#!/bin/sh
sed 's/azure-cns/host-local/' | /opt/cni/bin/bridge`,
	// modern speaks CNI 1.1, and is not ready if its config says so.
	"modern": `#!/bin/sh
config=$(cat)
case $CNI_COMMAND:$config in
STATUS:*starting*) echo '{"code": 50, "msg": "the agent is starting"}'; exit 1 ;;
STATUS:* | GC:*) ;;
*) printf %s "$config" | sed 's/"1.1.0"/"1.0.0"/g' | /opt/cni/bin/bridge | sed 's/"1.0.0"/"1.1.0"/' ;;
esac`,
	"refuses": `#!/bin/sh
[ "$CNI_COMMAND" != ADD ] || { echo '{"code": 11, "msg": "no"}'; exit 1; }`,
}

const (
	ipam      = `"ipam": {"type": "host-local", "subnet": "10.89.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}`
	bridge    = `"type": "bridge", "bridge": "cni1", "isGateway": true, ` + ipam
	nextFile  = `{"cniVersion": "1.0.0", "name": "next", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.90.0.0/24"}}]}`
	smallMTU  = `{"type": "tuning", "mtu": 1300}`
	links     = `ip -o link | cut -d' ' -f2-5 | sed 's/@if[0-9]*//'; ip -o addr | awk '$4 !~ /^fe80/ { print $2, $4 }'; ip route`
	everySpy  = `{"type": "spy", "capabilities": {"portMappings": true, "bandwidth": true, "dns": true, "cgroupPath": true, "io.kubernetes.cri.pod-annotations": true}}`
	hostPorts = `port_mappings{container_port:80 host_port:8080} port_mappings{container_port:81}
		port_mappings{container_port:53 host_port:5353 protocol:UDP host_ip:"127.0.0.1"} port_mappings{container_port:9 host_port:9 protocol:SCTP}`
)

func list(version string, plugins ...string) string {
	return fmt.Sprintf(`{"cniVersion": %q, "name": "net", "plugins": [%s]}`, version, strings.Join(plugins, ", "))
}

// files takes names and contents in turn.
func files(pairs ...string) map[string]string {
	byName := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		byName[pair[0]] = pair[1]
	}
	return byName
}

func only(plugins ...string) map[string]string {
	return files("10.conflist", list("1.0.0", plugins...))
}

func bandwidth(rate string) string {
	return `annotations{key:"kubernetes.io/ingress-bandwidth" value:"` + rate + `"}`
}

var (
	plain = "{" + bridge + "}"

	networkShapes = withLinks([]shape{
		{name: "cni-1.0", cni: only(plain)},
		{name: "cni-0.4", cni: files("10.conflist", list("0.4.0", plain))},
		{name: "cni-0.3.1-single", cni: files("10.conf", `{"cniVersion": "0.3.1", "name": "net", `+bridge+`}`)},
		{name: "cni-0.2-single", cni: files("10.json", `{"cniVersion": "0.2.0", "name": "net", `+bridge+`}`)},
		{name: "cni-no-version", cni: files("10.conf", `{"name": "net", `+bridge+`}`)},
		{name: "cni-versions", cni: files("10.conflist", `{"cniVersions": ["0.4.0", "1.0.0", "9.0.0"], "name": "net", "plugins": [`+plain+`, {"type": "spy"}]}`)},
		{name: "cni-single-with-plugins-key", cni: files("10.conf", `{"cniVersion": "0.3.1", "name": "net", "plugins": [{"type": "absent"}], `+bridge+`}`)},
		{name: "cni-ptp", cni: only(`{"type": "ptp", ` + ipam + `}`)},
		{name: "cni-macvlan", cni: only(`{"type": "macvlan", "master": "eth0", ` + ipam + `}`)},
		{name: "cni-static", cni: only(`{"type": "bridge", "bridge": "cni1", "ipam": {"type": "static", "addresses": [{"address": "192.0.2.77/30"}]}}`)},
		{name: "cni-dual-stack", cni: only(`{"type": "bridge", "bridge": "cni2", "ipam": {"type": "host-local", "ranges": [[{"subnet": "fd00:88::/64"}], [{"subnet": "10.89.1.0/24"}]]}}`)},
		{name: "cni-ipv6", cni: only(`{"type": "bridge", "bridge": "cni2", "ipam": {"type": "host-local", "subnet": "fd00:88::/64"}}`)},
		{name: "cni-ipam-in-the-plugin", quick: true, cni: files("20.conflist", nextFile,
			"10.conflist", list("1.0.0", strings.NewReplacer(`"type": "bridge"`, `"type": "own-ipam"`, "host-local", "azure-cns").Replace(plain)))},
		{name: "cni-ipam-missing", fails: true, cni: files("20.conflist", nextFile, "10.conflist", list("1.0.0", strings.Replace(plain, "host-local", "absent", 1)))},
		{name: "cni-drop-in", quick: true, cni: files("10.conflist", list("1.0.0", plain), "net/10-tuning.conf", smallMTU)},
		{name: "cni-drop-ins-in-order", cni: files("10.conflist", list("1.0.0", plain), "net/20.conf", `{"type": "tuning", "mtu": 1280}`,
			"net/10.conf", smallMTU, "net/30.json", smallMTU, "net/40.conf", `{"type": "spy"}`, "other/50.conf", smallMTU)},
		{name: "cni-drop-ins-alone", cni: files("10.conflist", `{"cniVersion": "1.0.0", "name": "net"}`, "net/10.conf", plain, "net/20.conf", smallMTU)},
		{name: "cni-drop-ins-turned-off", cni: files("net/10.conf", smallMTU,
			"10.conflist", `{"cniVersion": "1.0.0", "name": "net", "loadOnlyInlinedPlugins": true, "plugins": [`+plain+`]}`)},
		{name: "cni-drop-in-beside-a-single", cni: files("10.conf", `{"cniVersion": "1.0.0", "name": "net", `+bridge+`}`, "net/10.conf", smallMTU)},
		{name: "cni-drop-in-broken", fails: true, cni: files("10.conflist", list("1.0.0", plain), "net/10.conf", "{")},
		{name: "cni-capital-plugins", quick: true, fails: true, cni: files("10.conflist", strings.Replace(list("1.0.0", plain), "plugins", "Plugins", 1), "20.conflist", nextFile)},
		{name: "cni-no-plugins", fails: true, cni: only()},
		{name: "cni-no-type", fails: true, cni: only(`{"bridge": "cni1"}`)},
		{name: "cni-first-file-broken", fails: true, cni: files("10.conflist", "{", "20.conflist", nextFile)},
		{name: "cni-second-file-broken", cni: files("10.conflist", list("1.0.0", plain), "20.conflist", "{")},
		{name: "cni-plugin-missing", fails: true, cni: files("10.conflist", list("1.0.0", `{"type": "absent"}`), "20.conflist", nextFile)},
		{name: "cni-none", fails: true, cni: files()},
		{name: "cni-none-host-network", cni: files(), pod: namespaces("network:NODE pid:CONTAINER"), look: "true"},
		{name: "cni-byte-order-mark", fails: true, cni: files("10.conflist", "\ufeff"+list("1.0.0", plain))},
		{name: "cni-add-refused", fails: true, cni: only(plain, `{"type": "refuses"}`)},
		{name: "cni-no-address", fails: true, cni: only(`{"type": "bridge", "bridge": "cni1"}`)},
		{name: "cni-1.1-ready", cni: files("10.conflist", list("1.1.0", strings.Replace(plain, `"type": "bridge"`, `"type": "modern"`, 1)))},
		{name: "cni-1.1-starting", quick: true, cni: files("10.conflist", list("1.1.0", strings.Replace(plain, `"type": "bridge"`, `"type": "modern", "agent": "starting"`, 1)))},
		{name: "cni-capabilities", quick: true, cni: only(plain, everySpy), pod: hostPorts},
		{name: "cni-no-capabilities", cni: only(plain, `{"type": "spy"}`), pod: hostPorts + bandwidth("10M")},
		{name: "cni-bandwidth", cni: only(plain, everySpy), pod: bandwidth("1.5Mi") + `annotations{key:"kubernetes.io/egress-bandwidth" value:"2e6"}`},
		{name: "cni-bandwidth-in-millis", cni: only(plain, everySpy), pod: bandwidth("5000000000m")},
		{name: "cni-bandwidth-bad", fails: true, cni: only(plain, everySpy), pod: bandwidth("10MB")},
		{name: "cni-sysctl-beats-tuning", cni: only(plain, `{"type": "tuning", "sysctl": {"net.core.somaxconn": "500"}}`), pod: sysctl("net.core.somaxconn", "600")},
	})
)

func withLinks(shapes []shape) []shape {
	for i := range shapes {
		if shapes[i].look == "" {
			shapes[i].look = links
		}
	}
	return shapes
}

// useNetwork replaces the CNI config. Its files are named after the shape, or dockshim would take a broken
// one for an edit of the last shape's, and keep that in force.
func useNetwork(t *testing.T, byName map[string]string) {
	dir := filepath.Dir(testnode.CNIConfigFile)
	testnode.Must(t, os.RemoveAll(dir))
	testnode.Must(t, os.Mkdir(dir, 0o755))
	for name, text := range byName {
		if !strings.Contains(name, "/") {
			name = filepath.Base(t.Name()) + "-" + name
		}
		testnode.WriteFile(t, filepath.Join(dir, name), text)
	}
	peer.Restart(t)
}

// pluginCalls reads what the spy was told. Plugins decode keys whatever their case, and take a missing value for an empty one.
func (o *observation) pluginCalls() {
	log, _ := os.ReadFile(spyLog) // Most networks have no spy.
	for call := range slices.Chunk(slices.Collect(strings.Lines(string(log))), 3) {
		prefix := "cni." + strings.Fields(call[0])[0]
		args := strings.Split(strings.TrimSpace(call[1]), ";")
		slices.Sort(args)
		o.facts[prefix], o.facts[prefix+".args"] = call[0], strings.Join(args, ";")
		var config struct {
			CNIVersion, Name string
			RuntimeConfig    struct {
				PortMappings []struct {
					HostPort, ContainerPort int
					Protocol, HostIP        string
				}
				Bandwidth   struct{ IngressRate, IngressBurst, EgressRate, EgressBurst uint64 }
				DNS         struct{ Servers, Searches, Options []string }
				CgroupPath  string
				Annotations map[string]string `json:"io.kubernetes.cri.pod-annotations"`
			}
		}
		testnode.Must(o, json.Unmarshal([]byte(call[2]), &config))
		limits := &config.RuntimeConfig.Bandwidth
		o.facts[prefix+".burst"] = fmt.Sprint(limits.IngressBurst, limits.EgressBurst)
		limits.IngressBurst, limits.EgressBurst = 0, 0
		o.facts[prefix+".config"] = asJSON(o, config)
	}
}
