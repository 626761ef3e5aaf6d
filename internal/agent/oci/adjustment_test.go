package oci

import (
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

func adjustmentOf(t *testing.T, removed Removed, sparse *specs.Spec) Adjustment {
	t.Helper()
	a, err := Adjustment{Removed: removed}.With(sparse)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestAnAdjustmentReplacesNamesakesAndKeepsTheRest(t *testing.T) {
	a := adjustmentOf(t, Removed{Env: []string{"GONE"}, Mounts: []string{"/gone"}}, &specs.Spec{
		Process: &specs.Process{Args: []string{"new"}, Env: []string{"A=2", "B=x=y"}, User: specs.User{UID: 5, AdditionalGids: []uint32{44}}},
		Mounts:  []specs.Mount{{Destination: "/data"}},
		Hooks:   &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/second"}}},
	})
	wantEdited(t, `{"ociVersion": "1.0.2", "hooks": {"createRuntime": [{"path": "/first"}]},
		"process": {"args": ["old", "flag"], "cwd": "/work", "env": ["A=1", "AB=1", "GONE=1"], "user": {"uid": 7, "additionalGids": [7]}},
		"mounts": [{"destination": "/data/inner", "future": 1}, {"destination": "/gone"}]}`, a.applyToSpec,
		`{"ociVersion": "1.0.2", "hooks": {"createRuntime": [{"path": "/first"}, {"path": "/second"}]}, "linux": {},
		"process": {"args": ["new"], "cwd": "/work", "env": ["A=2", "AB=1", "B=x=y"], "user": {"uid": 7, "additionalGids": [7, 44]}},
		"mounts": [{"destination": "/data"}, {"destination": "/data/inner", "future": 1}]}`)
	wantEdited(t, `{"args": ["probe"], "env": ["GONE=1"], "user": {"uid": 7}}`, a.applyToExec,
		`{"args": ["probe"], "env": ["A=2", "B=x=y"], "user": {"uid": 7, "additionalGids": [44]}}`)
}

func TestAnUpdateKeepsAPluginsLimitsAndLeavesDevicesAlone(t *testing.T) {
	a := adjustmentOf(t, Removed{}, &specs.Spec{Linux: &specs.Linux{Resources: &specs.LinuxResources{
		Pids: &specs.LinuxPids{Limit: new(int64(9))}, Devices: []specs.LinuxDeviceCgroup{{Allow: true}},
	}}})
	wantEdited(t, `{"cpu": {"shares": 2}, "pids": {"limit": 0}}`, a.applyToUpdate, `{"cpu": {"shares": 2}, "pids": {"limit": 9}}`)
}

func TestALaterAdjustmentRemovesWhatAnEarlierAdded(t *testing.T) {
	devices := adjustmentOf(t, Removed{}, &specs.Spec{
		Process: &specs.Process{Env: []string{"GPU=0", "KEPT=1"}, User: specs.User{AdditionalGids: []uint32{7, 44}}},
		Mounts:  []specs.Mount{{Destination: "/driver"}},
		Linux: &specs.Linux{
			Devices: []specs.LinuxDevice{{Path: "/dev/gpu"}}, NetDevices: map[string]specs.LinuxNetDevice{"eth1": {}}, IntelRdt: &specs.LinuxIntelRdt{ClosID: "fast"},
		},
	})
	a, err := devices.Without(Removed{
		Env: []string{"GPU"}, Mounts: []string{"/driver"}, Devices: []string{"/dev/gpu"}, NetDevices: []string{"eth1"}, RDT: true,
		Annotations: []string{"gone"}, Namespaces: []string{"ipc"},
	})
	if err != nil {
		t.Fatal(err)
	}
	wantEdited(t, `{"process": {"env": ["GPU=own", "OWN=1"], "user": {"additionalGids": [7]}}, "annotations": {"gone": "", "kept": ""},
		"mounts": [{"destination": "/proc"}], "linux": {"namespaces": [{"type": "ipc"}, {"type": "mount"}]}}`, a.applyToSpec,
		`{"process": {"env": ["OWN=1", "KEPT=1"], "user": {"additionalGids": [7, 44]}}, "annotations": {"kept": ""},
		"mounts": [{"destination": "/proc"}], "linux": {"namespaces": [{"type": "mount"}], "devices": []}}`)
	if first, err := devices.Adjusted(&specs.Spec{}); err != nil || len(first.Mounts) != 1 {
		t.Errorf("the earlier adjustment has changed: %+v, %v", first, err)
	}
}

func TestTheRootKeepsTheStrongerPropagation(t *testing.T) {
	for _, c := range []struct{ dockers, plugins, want string }{
		{"shared", "rslave", "shared"}, {"rshared", "rslave", "rshared"}, {"rslave", "rshared", "rshared"}, {"", "rslave", "rslave"},
	} {
		a := adjustmentOf(t, Removed{}, &specs.Spec{Linux: &specs.Linux{RootfsPropagation: c.plugins}})
		got, err := a.Adjusted(&specs.Spec{Linux: &specs.Linux{RootfsPropagation: c.dockers}})
		if err != nil || got.Linux.RootfsPropagation != c.want {
			t.Errorf("%q over %q: got %+v, %v", c.plugins, c.dockers, got, err)
		}
	}
}
