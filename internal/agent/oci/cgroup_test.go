package oci

import "testing"

func TestCgroupPath(t *testing.T) {
	for _, c := range []struct {
		inSpec  string
		systemd bool
		want    string
	}{
		{"/kubepods/pod1/id", false, "/kubepods/pod1/id"},
		{"a:b:c", false, "/a:b:c"},
		{"kubepods-burstable-pod1.slice:docker:id", true, "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice/docker-id.scope"},
		{":docker:id", true, "/system.slice/docker-id.scope"},
		{"-.slice:docker:id", true, "/docker-id.scope"},
		{"a.slice::a-b.slice", true, "/a.slice/a-b.slice"},
	} {
		if got := CgroupPath(c.inSpec, c.systemd); got != c.want {
			t.Errorf("%q: got %s, want %s", c.inSpec, got, c.want)
		}
	}
}
