package oci

import (
	"encoding/json"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// dockersSpec has fields that no release of the OCI spec has, and a number that a float would round.
const dockersSpec = `{"hostname": "web", "future": {"a": 1},
	"process": {"args": ["sh"], "future": true, "capabilities": {"bounding": ["CAP_KILL"]}},
	"mounts": [{"destination": "/data", "options": ["rbind"], "future": 2}, {"destination": "/proc"}],
	"linux": {
		"namespaces": [{"type": "mount"}, {"type": "network"}, {"type": "time"}, {"type": "pid"}],
		"sysctl": {"dockshim.unedited": "1", "net.ipv4.ping_group_range": "0 1"},
		"resources": {"memory": {"limit": 6291456, "swap": 6291456, "future": 9223372036854775807}, "cpu": {"shares": 2}}}}`

func wantEdited(t *testing.T, document string, edit func(object) error, want string) {
	t.Helper()
	got, err := edited([]byte(document), edit)
	if err != nil {
		t.Fatal(err)
	}
	// Decoding and encoding puts the keys in order.
	canonical := func(text string) string {
		var value any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&value) != nil {
			t.Fatalf("not JSON: %s", text)
		}
		sorted, _ := json.Marshal(value)
		return string(sorted)
	}
	if got, want := canonical(string(got)), canonical(want); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestEditsChangeWhatTheyNameAndNothingElse(t *testing.T) {
	ids := specs.LinuxIDMapping{HostID: 65536, Size: 100}
	e := &Edits{
		HolderPID: 7, Join: []specs.LinuxNamespaceType{specs.UserNamespace, specs.NetworkNamespace}, Users: &Users{UIDs: ids, GIDs: ids},
		Mounts: map[string]Mount{"/data": {Options: []string{"noexec"}}}, Ambient: []string{"CAP_CHOWN"},
		Limits: Limits{Memory: 4096, Swap: 8192, Unified: map[string]string{"pids.max": "7"}, Hugepages: []specs.LinuxHugepageLimit{{Pagesize: "2MB"}}},
	}
	const mapping, chown = `[{"containerID": 0, "hostID": 65536, "size": 100}]`, `["CAP_CHOWN"]`
	wantEdited(t, dockersSpec, e.applyToSpec, `{"future": {"a": 1},
		"process": {"args": ["sh"], "future": true, "capabilities": {"bounding": ["CAP_CHOWN", "CAP_KILL"],
			"effective": `+chown+`, "permitted": `+chown+`, "inheritable": `+chown+`, "ambient": `+chown+`}},
		"mounts": [{"destination": "/data", "options": ["rbind", "noexec"], "future": 2}, {"destination": "/proc"}],
		"linux": {
			"namespaces": [{"type": "mount"}, {"type": "time"}, {"type": "pid"}, {"type": "user", "path": "/proc/7/ns/user"}, {"type": "network", "path": "/proc/7/ns/net"}],
			"uidMappings": `+mapping+`, "gidMappings": `+mapping+`,
			"resources": {"memory": {"limit": 4096, "swap": 8192, "future": 9223372036854775807}, "cpu": {"shares": 2},
				"unified": {"pids.max": "7"}, "hugepageLimits": [{"pageSize": "2MB", "limit": 0}]}}}`)

	wantEdited(t, `{"cpu": {"shares": 9}}`, (&Edits{}).applyToResources, `{"cpu": {"shares": 9}}`)
}

func TestAContainerThatJoinsAPauseKeepsDockersNamesAndSysctls(t *testing.T) {
	wantEdited(t, `{"hostname": "web", "linux": {"sysctl": {"`+Guard+`": "1", "kernel.domainname": "org"}}}`, (&Edits{InPause: true}).applyToSpec,
		`{"hostname": "web", "process": {}, "mounts": null, "linux": {"sysctl": {"kernel.domainname": "org"}, "namespaces": null, "resources": {}}}`)
}

func TestAnEditThatFindsNoPlaceIsAnError(t *testing.T) {
	e := &Edits{Mounts: map[string]Mount{"/absent": {Options: []string{"noexec"}}}}
	for document, want := range map[string]string{dockersSpec: `no mount at ["/absent"]`, `{"linux": []}`: "linux", "{": "JSON", "null": "not an object"} {
		if _, err := edited([]byte(document), e.applyToSpec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %v, want an error with %q", document, err, want)
		}
	}
}

// A small pod's monitor never collects garbage, so it keeps all that it decodes.
func TestAnOrdinaryContainersKernelMountsAreNotDecoded(t *testing.T) {
	const mounts = `[ {"type": "sysfs", "destination": "/sys"} ]` // Encoding would drop the spaces.
	spec := object{"mounts": json.RawMessage(mounts)}
	if err := (&Edits{Join: []specs.LinuxNamespaceType{specs.NetworkNamespace}}).applyToKernelMounts(spec); err != nil || string(spec["mounts"]) != mounts {
		t.Errorf("the mounts became %s, with the error %v", spec["mounts"], err)
	}
}
