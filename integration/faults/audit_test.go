//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"
	"google.golang.org/protobuf/types/known/anypb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	shmDir     = "/run/dockshim/shm"
	editsDir   = "/run/dockshim/hook/containers"
	stageDir   = "/run/dockshim/hook/stage"
)

var (
	idPattern = regexp.MustCompile(`[0-9a-f]{64}`)
	// podChain matches the declaration of a chain that the bridge or portmap plugin makes for one pod.
	podChain = regexp.MustCompile(`(?m)^:CNI-(DN-)?[0-9a-f]{16,}`)
)

// An audit compares what dockshim says with what Docker and the kernel hold. Whatever is there must
// belong to something that dockshim lists, so once the lists are empty, anything at all is a leak.
type audit struct {
	*rig
	sandboxes  map[string]*runtimeapi.PodSandboxStatus
	containers map[string]*runtimeapi.Container
	inDocker   map[string]container.InspectResponse
	processes  []process
	// holders has the pid of each sandbox's running holder, of either kind.
	holders  map[string]int
	findings []error
}

// audit is the one checker of the whole node. It may find fault with a node that is still changing.
func (r *rig) audit() error {
	a := &audit{rig: r}
	ctx, cancel := context.WithTimeout(context.Background(), testnode.Timeout)
	defer cancel()
	if err := a.gather(ctx); err != nil {
		return err
	}
	a.compareViews()
	for id, sandbox := range a.sandboxes {
		if sandbox.GetState() == ready {
			a.checkAddress(id, sandbox)
			a.checkDNS(id)
		}
	}
	a.checkVolumes(ctx)
	a.checkNetwork()
	a.checkFiles()
	a.checkMounts()
	a.checkCgroups()
	a.checkProcesses()
	a.checkRecords()
	return errors.Join(a.findings...)
}

func (a *audit) report(format string, args ...any) {
	a.findings = append(a.findings, fmt.Errorf(format, args...))
}

// ok reports an error of the audit's own, since a check that can't look must not pass.
func (a *audit) ok(err error) bool {
	a.findings = append(a.findings, err)
	return err == nil
}

func (a *audit) gather(ctx context.Context) error {
	a.sandboxes, a.containers = map[string]*runtimeapi.PodSandboxStatus{}, map[string]*runtimeapi.Container{}
	a.inDocker = map[string]container.InspectResponse{}
	sandboxes, containers, err := list(ctx, nil)
	if err != nil {
		return err
	}
	for _, sandbox := range sandboxes {
		reply, err := node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId()})
		if err != nil {
			return err
		}
		a.sandboxes[sandbox.GetId()] = reply.GetStatus()
		if reply.GetStatus().GetState() != sandbox.GetState() {
			a.report("sandbox %.12s has one state in the list and another in its status", sandbox.GetId())
		}
	}
	for _, c := range containers {
		a.containers[c.GetId()] = c
	}
	summaries, err := a.docker.ContainerList(ctx, container.ListOptions{All: true})
	for _, summary := range summaries {
		if err == nil {
			a.inDocker[summary.ID], err = a.docker.ContainerInspect(ctx, summary.ID)
		}
	}
	a.processes, a.holders = processes(), map[string]int{}
	for id := range a.sandboxes {
		if a.runs(id) {
			a.holders[id] = a.inDocker[id].State.Pid
		} else if pid := holderAmong(a.processes, id); pid != 0 {
			a.holders[id] = pid
		}
	}
	return err
}

func (a *audit) listed(id string) bool { return a.sandboxes[id] != nil || a.containers[id] != nil }

func (a *audit) runs(id string) bool {
	details, ok := a.inDocker[id]
	return ok && details.State.Running
}

func (a *audit) compareViews() {
	for id, details := range a.inDocker {
		if !a.listed(id) {
			a.report("leaked container %s (%s)", details.Name, details.State.Status)
		}
	}
	for id, sandbox := range a.sandboxes {
		if sandbox.GetState() == ready && a.holders[id] == 0 {
			a.report("sandbox %.12s is ready, but its holder does not run", id)
		} else if sandbox.GetState() == ready && a.runs(id) != testnode.UsesPause() {
			a.report("sandbox %.12s has the wrong kind of holder", id)
		}
	}
	for id, c := range a.containers {
		want := exited // So is one that Docker has lost.
		if details, ok := a.inDocker[id]; a.runs(id) {
			want = running
		} else if ok && details.State.Status == container.StateCreated && details.State.ExitCode == 0 {
			want = created
		}
		if c.GetState() != want {
			a.report("container %.12s is %v, but Docker has it %v", id, c.GetState(), want)
		}
	}
}

func onPodNetwork(sandbox *runtimeapi.PodSandboxStatus) bool {
	return sandbox.GetLinux().GetNamespaces().GetOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE
}

func (a *audit) checkAddress(id string, sandbox *runtimeapi.PodSandboxStatus) {
	if !onPodNetwork(sandbox) || a.holders[id] == 0 {
		return
	}
	ip, proc := sandbox.GetNetwork().GetIp(), fmt.Sprint("/proc/", a.holders[id])
	if addresses, err := os.ReadFile(proc + "/net/fib_trie"); a.ok(err) && !strings.Contains(string(addresses), "|-- "+ip+"\n") {
		a.report("ready sandbox %.12s lacks its address %q", id, ip)
	}
	if lease, _ := os.ReadFile(filepath.Join(testnode.CNILeaseDir, ip)); !strings.HasPrefix(string(lease), id) {
		a.report("ready sandbox %.12s holds no lease on %q", id, ip)
	}
	pinned, _ := os.Stat("/run/netns/dockshim-" + id)
	if actual, err := os.Stat(proc + "/ns/net"); a.ok(err) && !os.SameFile(pinned, actual) {
		a.report("the namespace of ready sandbox %.12s is not pinned", id)
	}
}

// checkDNS reads resolv.conf as the sandbox holds it for new containers, and as each running one sees it.
func (a *audit) checkDNS(sandboxID string) {
	check := func(id, path string) {
		if content, _ := os.ReadFile(path); !strings.Contains(string(content), "nameserver "+nameserver+"\n") {
			a.report("%.12s lacks its pod's DNS: %q", id, content)
		}
	}
	check(sandboxID, filepath.Join(a.stateDir, "etc", sandboxID, "resolv.conf"))
	for id, c := range a.containers {
		if c.GetPodSandboxId() != sandboxID || !a.runs(id) {
			continue
		}
		details := a.inDocker[id]
		path := fmt.Sprint("/proc/", details.State.Pid, "/root/etc/resolv.conf")
		for _, mount := range details.Mounts {
			if a.fake != nil && mount.Destination == "/etc/resolv.conf" {
				path = mount.Source
			}
		}
		check(id, path)
	}
}

func (a *audit) checkVolumes(ctx context.Context) {
	if a.fake != nil {
		return
	}
	used := map[string]bool{}
	for _, details := range a.inDocker {
		for _, mount := range details.Mounts {
			used[mount.Name] = true
		}
	}
	volumes, err := a.docker.VolumeList(ctx, volume.ListOptions{})
	a.ok(err)
	for _, v := range volumes.Volumes {
		if !used[v.Name] {
			a.report("leaked volume %s", v.Name)
		}
	}
}

func (a *audit) checkNetwork() {
	pods := 0
	for _, sandbox := range a.sandboxes {
		if onPodNetwork(sandbox) {
			pods++
		}
	}
	leases, _ := filepath.Glob(testnode.CNILeaseDir + "/[0-9]*")
	for _, lease := range leases {
		if content, err := os.ReadFile(lease); a.ok(err) && !a.listed(idPattern.FindString(string(content))) {
			a.report("leaked lease %s of %q", lease, content)
		}
	}

	rules, err := testnode.Output(exec.Command("iptables-save", "-t", "nat"))
	a.ok(err)
	for rule := range strings.Lines(rules) {
		if id := idPattern.FindString(rule); id != "" && !a.listed(id) {
			a.report("leaked NAT rule %s", strings.TrimSpace(rule))
		}
	}
	if chains := podChain.FindAllString(rules, -1); len(chains) > 2*pods {
		a.report("leaked NAT chain: %d pods have %v", pods, chains)
	}

	interfaces, err := net.Interfaces()
	a.ok(err)
	interfaces = slices.DeleteFunc(interfaces, func(i net.Interface) bool { return !strings.HasPrefix(i.Name, "veth") })
	if len(interfaces) > pods {
		a.report("leaked veth: %d pods have %v", pods, interfaces)
	}
}

func (a *audit) checkFiles() {
	sockets, err := filepath.Glob(testnode.MonitorsDir + "/*.sock*")
	a.ok(err)
	for id := range a.sandboxes {
		sockets = slices.DeleteFunc(sockets, func(path string) bool { return path == testnode.MonitorSocket(id) })
	}
	if len(sockets) > 0 {
		a.report("leaked socket or fifo %s", sockets)
	}
	permanentFiles := []string{a.stateDir + "/cni/last-good", a.stateDir + "/images/record", a.stateDir + "/cache/containers", a.stateDir + "/bin/" + filepath.Base(testnode.ShimBinary)}
	for kind, dir := range map[string]string{
		"state file": a.stateDir, "CNI cache file": a.dir + "/cni-cache", "pinned namespace": "/run/netns",
		"holder's record": testnode.HoldersDir, "shm folder": shmDir, "edits": editsDir, "status": testnode.StatusDir,
	} {
		a.ok(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil {
				return err
			}
			id := idPattern.FindString(path)
			permanent := id == "" && (entry.IsDir() || slices.Contains(permanentFiles, path))
			if !permanent && !a.listed(id) {
				a.report("leaked %s %s", kind, path)
			}
			return nil
		}))
	}
}

// checkRecords looks at what dockshim keeps in containerd for the kubelet's cAdvisor.
func (a *audit) checkRecords() {
	pids := testnode.Holders()
	for id := range pids {
		if a.sandboxes[id] == nil || a.sandboxes[id].GetState() != ready {
			pids[id] = 0
		}
	}
	for id, details := range a.inDocker {
		pids[id] = details.State.Pid
	}
	a.ok(testnode.RecordsMatch(pids))
}

func (a *audit) checkMounts() {
	for _, point := range mountPoints(a.t) {
		id := idPattern.FindString(point)
		ours := id != "" || strings.HasPrefix(point, a.stateDir+"/") || strings.HasPrefix(point, "/run/netns/") ||
			strings.HasPrefix(point, stageDir+"/")
		if ours && !a.listed(id) && !a.isRootOfAContainer(point) {
			a.report("leaked mount %s", point)
		}
	}
}

func (a *audit) checkCgroups() {
	for _, dir := range cgroupsWithIDs() {
		if !a.listed(idPattern.FindString(dir)) {
			a.report("leaked cgroup %s", dir)
		}
	}
}

// cgroupsWithIDs lists the cgroups of containers and holders, in every hierarchy.
func cgroupsWithIDs() (dirs []string) {
	_ = filepath.WalkDir(cgroupRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && idPattern.MatchString(entry.Name()) { // It may just have gone.
			dirs = append(dirs, path)
			return fs.SkipDir
		}
		return nil
	})
	return dirs
}

// isRootOfAContainer is for overlay2, which names a container's root by an id of its own.
func (a *audit) isRootOfAContainer(point string) bool {
	for _, details := range a.inDocker {
		if details.GraphDriver.Data["MergedDir"] == point {
			return true
		}
	}
	return false
}

func mountPoints(t *testing.T) (points []string) {
	for line := range strings.Lines(testnode.ReadFile(t, "/proc/self/mountinfo")) {
		points = append(points, strings.Fields(line)[4])
	}
	return points
}

func (a *audit) checkProcesses() {
	expected := map[int]bool{node.Shim.PID(): true}
	for _, details := range a.inDocker {
		expected[details.State.Pid] = true
	}
	// A pod's containers share a containerd shim, which may outlast the one that it is named after.
	shimInUse := map[int]bool{}
	for _, p := range a.processes {
		shimInUse[p.parent] = shimInUse[p.parent] || expected[p.pid]
	}
	for _, p := range a.processes {
		// A container's processes have its id in their cgroup, and its containerd shim has it as an argument.
		owner := idPattern.FindString(p.cgroups + p.command)
		inUse := a.runs(owner) || a.holders[owner] == p.pid || p.name == "containerd-shim" && shimInUse[p.pid] ||
			strings.HasPrefix(p.command, "dockshim-monitor ") && (a.holders[owner] != 0 || shimInUse[p.pid])
		if !p.isFixture() && !expected[p.pid] && !inUse && p.name != "dockerd" && p.name != "containerd" {
			a.report("leaked process %d: %s %q", p.pid, p.name, p.command)
		}
	}
}

type process struct {
	pid, parent            int
	name, command, cgroups string
}

// elders ran before the node had any daemon: its init and the test.
var elders = processes()

// isFixture picks what makes the node a test bed. In a guest, that includes the kernel's threads and systemd's services.
func (p process) isFixture() bool {
	ofTheGuest := testnode.GuestIsNode() && !strings.Contains(p.cgroups, "/job.service") && !idPattern.MatchString(p.cgroups)
	return ofTheGuest || p.name == "docker-registry" || slices.ContainsFunc(elders, func(e process) bool { return e.pid == p.pid && e.name == p.name })
}

// holderAmong returns the pid of a sandbox's holder, or 0 if none runs.
func holderAmong(all []process, sandboxID string) int {
	for _, p := range all {
		if p.command == "/pause" && strings.Contains(p.cgroups, sandboxID) {
			return p.pid
		}
	}
	return 0
}

// processes lists those of the node, which has a PID namespace of its own.
func processes() (all []process) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		read := func(name string) string {
			content, _ := os.ReadFile(filepath.Join(dir, name)) // it may just have ended
			return strings.TrimSpace(strings.ReplaceAll(string(content), "\x00", " "))
		}
		pid, _ := strconv.Atoi(filepath.Base(dir))
		var parent int
		_, status, _ := strings.Cut(read("status"), "PPid:")
		_, _ = fmt.Sscan(status, &parent)
		if p := (process{pid, parent, read("comm"), read("cmdline"), read("cgroup")}); p.name != "" {
			all = append(all, p)
		}
	}
	return all
}

// The audit is worth only as much as it can find.
func TestAuditFindsEachKindOfLeak(t *testing.T) {
	r := newRig(t, proxied)
	in := newPod(t, testnode.Idle).run(t)
	r.check(t)
	stranger := strings.Repeat("ab", 32)
	pause := strconv.Itoa(holderAmong(processes(), in.sandboxID))
	cgroup := filepath.Join(filepath.Dir(cgroupsWithIDs()[0]), stranger)
	app := testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", in.containerID)
	resolv := "/proc/" + app + "/root/etc/resolv.conf"
	rule := " POSTROUTING -t nat -m comment --comment " + stranger + " -j RETURN"
	for _, c := range []struct{ finding, plant, undo string }{
		{"leaked container", "docker create --name stray " + testnode.Busybox, "docker rm stray"},
		{"leaked volume", "docker volume create stray", "docker volume rm stray"},
		{"leaked lease", "echo " + stranger + " >" + testnode.CNILeaseDir + "/10.88.9.9", "rm " + testnode.CNILeaseDir + "/10.88.9.9"},
		{"leaked NAT rule", "iptables -A" + rule, "iptables -D" + rule},
		{"leaked NAT chain", "iptables -t nat -N CNI-" + stranger[:24], "iptables -t nat -X CNI-" + stranger[:24]},
		{"leaked veth", "ip link add veth-a type veth peer name veth-b", "ip link del veth-a"},
		{"leaked pinned namespace", "touch /run/netns/stray", "rm /run/netns/stray"},
		{"leaked mount", "mkdir state/stray && mount -t tmpfs tmpfs state/stray", "umount state/stray && rmdir state/stray"},
		{"leaked state file", "touch state/" + stranger, "rm state/" + stranger},
		{"leaked holder's record", "install -D /dev/null " + testnode.HoldersDir + "/" + stranger, "rm " + testnode.HoldersDir + "/" + stranger},
		{"leaked shm folder", "mkdir -p " + shmDir + "/" + stranger, "rmdir " + shmDir + "/" + stranger},
		{"leaked edits", "mkdir " + editsDir + "/" + stranger, "rmdir " + editsDir + "/" + stranger},
		{"leaked status", "install -D /dev/null " + testnode.StatusDir + "/" + stranger, "rm " + testnode.StatusDir + "/" + stranger},
		{"leaked socket", "install -D /dev/null " + testnode.MonitorSocket(stranger), "rm " + testnode.MonitorSocket(stranger)},
		{"leaked mount", "mount -t tmpfs tmpfs " + stageDir + "/root", "umount " + stageDir + "/root"},
		{"leaked cgroup", "mkdir " + cgroup, "rmdir " + cgroup},
		{"leaked process", "sleep 1000 >/dev/null 2>&1 & echo $! >pid", "kill $(cat pid)"},
		{"lacks its address", "nsenter -n -t " + pause + " ip addr flush eth0", "nsenter -n -t " + pause + " ip addr add " + in.ip + "/16 dev eth0"},
		{"lacks its pod's DNS", "cp " + resolv + " saved && : >" + resolv, "cat saved >" + resolv},
	} {
		testnode.Command(t, "sh", "-c", "cd "+r.dir+"; "+c.plant)
		if err := r.audit(); err == nil || !strings.Contains(err.Error(), c.finding) {
			t.Errorf("want a finding of %q, got %v", c.finding, err)
		}
		testnode.Command(t, "sh", "-c", "cd "+r.dir+"; "+c.undo)
	}
	findLeakedRecords(t, r, stranger)
	if !testnode.UsesPause() {
		findForgottenHolder(t, r)
	}
	blind := r.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Do: dockertest.Hang})
	if node.MonitorsAreParents() { // dockshim needs no Docker to learn of a real exit, so it is told of a false one.
		testnode.Shell(t, "cd "+testnode.StatusDir+`; sed 's/}/,"finishedAt":1}/' `+in.containerID+" >.false; mv .false "+in.containerID)
		testnode.Eventually(t, containerIs(in.containerID, exited))
	} else {
		testnode.Docker(t, "kill", in.containerID)
	}
	if err := r.audit(); err == nil || !strings.Contains(err.Error(), "but Docker has it") {
		t.Errorf("want a finding that the views differ, got %v", err)
	}
	blind.Lift()
}

// findForgottenHolder hides both of a sandbox's records for a while, which leaves all that it holds unlisted.
func findForgottenHolder(t *testing.T, r *rig) {
	id, _, err := newPod(t, testnode.Idle).onHostNetwork().syncSandbox(t.Context())
	testnode.Must(t, err)
	ours, holders := r.stateDir+"/sandboxes/"+id, testnode.HoldersDir+"/"+id
	restartAfter := func(script string) {
		node.Shim.Stop(t)
		testnode.Command(t, "sh", "-ec", "cd "+r.dir+"; "+script)
		r.start()
	}
	restartAfter("mv " + ours + " ours; mv " + holders + " holders")
	testnode.Contains(t, "the findings", fmt.Sprint(r.audit()), `pause "/pause"`, "leaked cgroup", "leaked mount "+shmDir)
	restartAfter("mv ours " + ours + "; mv holders " + holders)
	r.check(t)
}

func findLeakedRecords(t *testing.T, r *rig, id string) {
	want := func(finding string) {
		if err := r.audit(); err == nil || !strings.Contains(err.Error(), finding) {
			t.Errorf("want a finding of %q, got %v", finding, err)
		}
	}
	testnode.Must(t, testnode.WithRecords(func(ctx context.Context, c testnode.Records) error {
		record := &containersapi.CreateContainerRequest{Container: &containersapi.Container{
			ID: id, Runtime: &containersapi.Container_Runtime{Name: testnode.TaskStub},
			Spec: &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/Spec", Value: []byte("{}")},
		}}
		testnode.Must(t, errorOf(c.Containers.Create(ctx, record)))
		want("leaked containerd record")
		testnode.Must(t, errorOf(c.Tasks.Create(ctx, &tasksapi.CreateTaskRequest{ContainerID: id})))
		testnode.Must(t, errorOf(c.Containers.Delete(ctx, &containersapi.DeleteContainerRequest{ID: id})))
		want("leaked containerd task")
		// A task can be deleted only through its record.
		return errors.Join(errorOf(c.Containers.Create(ctx, record)), errorOf(c.Tasks.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})),
			errorOf(c.Containers.Delete(ctx, &containersapi.DeleteContainerRequest{ID: id})))
	}))
}
