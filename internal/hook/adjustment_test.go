package hook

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
		`{"ociVersion": "1.0.2", "hooks": {"createRuntime": [{"path": "/first"}, {"path": "/second"}]}, "annotations": {}, "linux": {},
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
