package cgroup

import (
	"strings"
	"testing"

	"github.com/containerd/errdefs"
)

func TestContainersLandUnderTheirParent(t *testing.T) {
	for _, c := range []struct {
		driver            Driver
		cri, docker, path string
	}{
		{Cgroupfs, "", "", "/docker/ID"},
		{Cgroupfs, "/kubepods/burstable/pod1/", "/kubepods/burstable/pod1", "/kubepods/burstable/pod1/ID"},
		{Systemd, "", "", "/system.slice/docker-ID.scope"},
		{Systemd, "/test.slice", "test.slice", "/test.slice/docker-ID.scope"},
		{Systemd, "k-pod1_2.slice", "k-pod1_2.slice", "/k.slice/k-pod1_2.slice/docker-ID.scope"},
		{Systemd, "/k.slice/k-b.slice/k-b-p.slice", "k-b-p.slice", "/k.slice/k-b.slice/k-b-p.slice/docker-ID.scope"},
		{Systemd, "-.slice", "-.slice", "/docker-ID.scope"},
	} {
		docker, err := DockerParent(c.driver, c.cri)
		if path := ContainerPath(c.driver, docker, "ID"); err != nil || docker != c.docker || path != c.path {
			t.Errorf("%s %q: got %q, %q, %v; want %q, %q", c.driver, c.cri, docker, path, err, c.docker, c.path)
		}
	}
}

func TestBadParentsAreRefused(t *testing.T) {
	for driver, parents := range map[Driver][]string{
		Cgroupfs: {"/kubepods.slice", "a.slice", "relative", "/a/../b", "/a\nb"},
		Systemd:  {"/kubepods/pod1", "/other.slice/a-b.slice", "a--b.slice", "a-.slice", ".slice", "../a.slice", "a.slice:docker:x"},
	} {
		for _, parent := range parents {
			if _, err := DockerParent(driver, parent); !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), "cgroup_parent") {
				t.Errorf("%s %q: got %v, want a refusal that names the field", driver, parent, err)
			}
		}
	}
}
