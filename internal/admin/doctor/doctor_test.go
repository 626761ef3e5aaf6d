package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/capability"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	pb "github.com/dockshim/dockshim/proto"
)

func wantFinding(t *testing.T, got *pb.Finding, level pb.Finding_Level, detail string) {
	t.Helper()
	if got.GetLevel() != level || !strings.Contains(got.GetDetail(), detail) {
		t.Errorf("got %v, want %v and %q", got, level, detail)
	}
	if (got.GetRemedy() == "") != (level == pb.Finding_OK) || PodsCanRun([]*pb.Finding{got}) != (level != pb.Finding_FAIL) {
		t.Errorf("%v: every fault needs a remedy, and only a failure stops pods", got)
	}
}

func TestCheckDocker(t *testing.T) {
	check := func(endpoint string) []*pb.Finding {
		return checkDocker(t.Context(), Config{DockerEndpoint: endpoint, PauseImage: "pause:1"})
	}
	findings := check(dockertest.New(t, dockertest.Options{ContainerdStore: true}).Endpoint())
	wantFinding(t, findings[0], pb.Finding_OK, "containerd image store")
	wantFinding(t, findings[len(findings)-1], pb.Finding_WARN, "pause:1 is absent")
	wantFinding(t, check(dockertest.New(t, dockertest.Options{MinAPI: "1.12", MaxAPI: "1.40"}).Endpoint())[0], pb.Finding_FAIL, "API 1.40")
	wantFinding(t, check("unix://" + t.TempDir() + "/none.sock")[0], pb.Finding_FAIL, "none.sock")
	wantFinding(t, check("nonsense")[0], pb.Finding_FAIL, "nonsense")
}

func TestCheckDriver(t *testing.T) {
	wantFinding(t, checkDriver(cgroup.Systemd, true), pb.Finding_OK, "systemd")
	wantFinding(t, checkDriver(cgroup.Cgroupfs, false), pb.Finding_OK, "cgroupfs")
	wantFinding(t, checkDriver(cgroup.Cgroupfs, true), pb.Finding_WARN, "though systemd")
	wantFinding(t, checkDriver(cgroup.Systemd, false), pb.Finding_FAIL, "does not run")
	wantFinding(t, checkDriver("none", true), pb.Finding_FAIL, "no cgroups")
}

func TestCheckConfinement(t *testing.T) {
	wantFinding(t, checkConfinement(&docker.Daemon{}, false), pb.Finding_OK, "applies")
	wantFinding(t, checkConfinement(&docker.Daemon{Features: docker.Features{SELinux: true}}, true), pb.Finding_OK, "applies")
	wantFinding(t, checkConfinement(&docker.Daemon{}, true), pb.Finding_WARN, "SELinux")
	wantFinding(t, checkConfinement(&docker.Daemon{Features: docker.Features{UsernsRemap: true}}, false), pb.Finding_FAIL, "userns-remap")
}

func TestCheckCNI(t *testing.T) {
	dir := t.TempDir()
	config := Config{CNIConfDir: dir, CNIBinDirs: []string{dir}}
	wantFinding(t, checkCNI(t.Context(), config), pb.Finding_FAIL, "no CNI config")
	for _, step := range []struct {
		file, text string
		level      pb.Finding_Level
		detail     string
	}{
		{"20.conf", `{"cniVersion":"1.0.0","name":"pods","type":"bridge","ipam":{"type":"host-local"}}`, pb.Finding_FAIL, `"bridge"`},
		{"bridge", "", pb.Finding_WARN, "host-local"},
		{"host-local", "", pb.Finding_OK, `"pods"`},
		{"10.conf", "{", pb.Finding_FAIL, "10.conf"},
	} {
		if err := os.WriteFile(filepath.Join(dir, step.file), []byte(step.text), 0o755); err != nil {
			t.Fatal(err)
		}
		wantFinding(t, checkCNI(t.Context(), config), step.level, step.detail)
	}
}

func TestJudgeCapabilities(t *testing.T) {
	without := func(lost capability.Cap) *pb.Finding {
		return judgeCapabilities(func(c capability.Cap) bool { return c != lost })
	}
	wantFinding(t, without(capability.CAP_SYS_BOOT), pb.Finding_OK, "none missing")
	wantFinding(t, without(capability.CAP_SYS_RESOURCE), pb.Finding_WARN, "CAP_SYS_RESOURCE")
	wantFinding(t, without(capability.CAP_NET_ADMIN), pb.Finding_FAIL, "CAP_NET_ADMIN")
}

func TestStatusTableShowsGapsAndNoZeros(t *testing.T) {
	got := StatusTable(&pb.StatusResponse{Version: "v1", CountsError: "down\nstill", Runtime: &pb.RuntimeInfo{Notes: []string{"why"}}})
	const want = `dockshim:         v1
Pods:             unknown: down; still
Runtime kept in:  nothing is moved without --runtime-cgroups
Note:             why
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestDockersOwnUnitIsRecommended(t *testing.T) {
	for target, level := range map[string]pb.Finding_Level{
		"/system.slice/docker.service":                pb.Finding_OK,
		"/system.slice/snap.docker.dockerd.service":   pb.Finding_OK,
		"/system.slice/containerd.service":            pb.Finding_WARN,
		"/podruntime.slice/dockshim-podruntime.scope": pb.Finding_WARN,
	} {
		wantFinding(t, checkRuntimeCgroup(target, true), level, target)
		wantFinding(t, checkRuntimeCgroup(target, false), pb.Finding_OK, target)
	}
}
