//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

func adminStatus(t *testing.T) *proto.StatusResponse {
	t.Helper()
	var status proto.StatusResponse
	out := testnode.Command(t, testnode.Binary, "status", "-o", "json")
	testnode.Must(t, protojson.Unmarshal([]byte(out), &status))
	return &status
}

// awaitNote waits until the manager has said something, and so has made a pass.
func awaitNote(t *testing.T, text string) (runtime *proto.RuntimeInfo) {
	t.Helper()
	testnode.Eventually(t, func() error {
		runtime = adminStatus(t).GetRuntime()
		if !strings.Contains(strings.Join(runtime.GetNotes(), "\n"), text) {
			return fmt.Errorf("no note says %q: %v", text, runtime)
		}
		return nil
	})
	return runtime
}

// placeOf returns what the manager could change about a process.
func placeOf(t *testing.T, pid int) string {
	t.Helper()
	return testnode.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", pid)) + testnode.ReadFile(t, fmt.Sprintf("/proc/%d/oom_score_adj", pid))
}

// awaitMoved waits until processes are in a cgroup, in every hierarchy that counts their usage.
func awaitMoved(t *testing.T, cgroup string, pids ...int) {
	t.Helper()
	counting := regexp.MustCompile(`(?m)^\d+:(|memory|pids|[a-z,]*cpuacct):(.*)$`)
	testnode.Eventually(t, func() error {
		for _, pid := range pids {
			for _, line := range counting.FindAllStringSubmatch(placeOf(t, pid), -1) {
				if line[2] != cgroup {
					return fmt.Errorf("process %d is not in %s: %s", pid, cgroup, line[0])
				}
			}
		}
		return nil
	})
}

func pidIn(t *testing.T, text string) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(text))
	testnode.Must(t, err)
	return pid
}

func parentPID(t *testing.T, pid int) int {
	t.Helper()
	return pidIn(t, testnode.Command(t, "ps", "-o", "ppid=", strconv.Itoa(pid)))
}

// useManager is Shim.Use, but ends with a new dockerd, which is where dockerd started.
func useManager(t *testing.T, options testnode.DockerdOptions, flags ...string) {
	t.Helper()
	t.Cleanup(func() { node.Shim.Start(t) })
	node.Shim.Stop(t)
	node.Dockerd.Use(t, node.Setup, options)
	t.Cleanup(func() { node.Shim.Stop(t) })
	node.Shim.Start(t, flags...)
}

func TestManagerMovesOnlyTheRuntime(t *testing.T) {
	const cgroup = "/managed/runtime"
	config := map[string]any{"pidfile": "/run/elsewhere.pid", "userland-proxy": true,
		"userland-proxy-path": testnode.Tool("distro-docker", "bin", "docker-proxy")}
	if node.Setup != testnode.Distro {
		config["userland-proxy"] = false // it is not built
	}
	useManager(t, testnode.DockerdOptions{Config: config})
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/config.toml", "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n")
	stranger := testnode.StartProcess(t, "stranger", node.Setup.Command("containerd",
		"--config", dir+"/config.toml", "--address", "/run/stranger.sock", "--root", dir+"/root", "--state", dir+"/state"))
	defer stranger.Stop(t)
	stranger.Await(t, func() error { return testnode.Dial("unix", "/run/stranger.sock") })
	pod := node.NewPod(t)
	workload := pidIn(t, pod.Run(t, "app", testnode.Idle).PID(t))
	// A container in the node's PID namespace that passes itself off as a shim.
	id := testnode.Docker(t, "run", "--detach", "--pid=host", "--publish=127.0.0.1:18080:80", testnode.Busybox, "sh", "-c",
		"printf containerd-shim >/proc/$$/comm; sleep 86400 & wait",
		"-namespace", "moby", "-address", "/run/docker/containerd/containerd.sock")
	defer testnode.Docker(t, "rm", "--force", id)
	impostor := pidIn(t, testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", id))

	dockerd := node.Dockerd.PID()
	runtime := []int{parentPID(t, impostor), dockerd}
	if !node.MonitorsAreParents() {
		runtime = append(runtime, parentPID(t, workload))
	}
	for child := range strings.FieldsSeq(testnode.Command(t, "ps", "-o", "pid=", "--ppid", strconv.Itoa(dockerd))) {
		runtime = append(runtime, pidIn(t, child)) // containerd, and perhaps docker-proxy
	}
	if before := awaitNote(t, "is left alone: Docker uses"); before.GetTarget() != "" || strings.Contains(placeOf(t, dockerd), cgroup) {
		t.Errorf("without the flag, dockerd is in %s and the runtime is %v", placeOf(t, dockerd), before)
	}
	others := map[int]string{}
	for _, pid := range []int{stranger.PID(), workload, impostor, pidIn(t, pod.PID(t))} {
		others[pid] = placeOf(t, pid)
	}
	if !testnode.UsesPlain() {
		others[pod.Monitor(t)] = placeOf(t, pod.Monitor(t))
	}

	node.Shim.Restart(t, "--runtime-cgroups="+cgroup, "--runtime-cgroups-memory-limit=1GiB")
	awaitMoved(t, cgroup, runtime...)
	testnode.Eventually(t, func() error {
		limit, _ := exec.Command("sh", "-c", "cd /sys/fs/cgroup; cat ."+cgroup+"/memory.max memory"+cgroup+"/memory.limit_in_bytes").Output()
		if string(limit) != "1073741824\n" {
			return fmt.Errorf("the limit is %q", limit)
		}
		return nil
	})
	for pid, place := range others {
		if now := placeOf(t, pid); now != place {
			t.Errorf("process %d went from\n%sto\n%s", pid, place, now)
		}
	}

	slices.Sort(runtime)
	runtime = slices.Compact(runtime) // The workload may share its sandbox's shim.
	var status *proto.RuntimeInfo
	testnode.Eventually(t, func() error { // A trial can have a shim for a moment.
		status = adminStatus(t).GetRuntime()
		var listed []int
		for _, process := range status.GetProcesses() {
			listed = append(listed, int(process.GetPid()))
		}
		slices.Sort(listed)
		return testnode.Is("the runtime's processes", fmt.Sprint(listed), fmt.Sprint(runtime))
	})
	if usage := status.GetUsage(); status.GetCgroup() != cgroup || usage.GetCpuSeconds() == 0 || usage.GetMemoryLimitBytes() != 1<<30 {
		t.Errorf("the runtime is %v", status)
	}
	mayLower := exec.Command("sh", "-c", "echo -999 >/proc/self/oom_score_adj").Run() == nil
	for _, daemon := range status.GetProcesses()[:2] {
		warnings := strings.Count(node.Shim.Log(), daemon.GetRole()+" keeps its OOM score")
		if mayLower && daemon.GetOomScoreAdj() != -999 || !mayLower && warnings != 1 {
			t.Errorf("%v, with %d warnings", daemon, warnings)
		}
	}
}

func TestManagerFollowsRestarts(t *testing.T) {
	const cgroup = "/managed/restarts"
	useManager(t, testnode.DockerdOptions{SeparateContainerd: true}, "--runtime-cgroups="+cgroup)
	awaitMoved(t, cgroup, node.Dockerd.PID(), node.Dockerd.Containerd.PID())
	node.Dockerd.Containerd.Kill(t)
	node.Dockerd.StartContainerd(t)
	awaitMoved(t, cgroup, node.Dockerd.Containerd.PID())
	node.Dockerd.Restart(t)
	awaitMoved(t, cgroup, node.Dockerd.PID())

	// Something puts it in a unit's cgroup.
	testnode.Command(t, "sh", "-ec", `cd /sys/fs/cgroup; [ -e cgroup.controllers ] || cd memory
		mkdir -p docker.service; echo $0 >docker.service/cgroup.procs`, strconv.Itoa(node.Dockerd.PID()))
	awaitNote(t, "dockerd is taken out of docker.service")
	awaitMoved(t, cgroup, node.Dockerd.PID())
}

// A stopped dockerd answers nothing, so only the scan can find it.
func TestManagerSeesPastWrapperAndStalePIDFile(t *testing.T) {
	const cgroup = "/managed/wrapped"
	t.Cleanup(func() { node.Dockerd.Start(t); node.Shim.Start(t) })
	node.Shim.Stop(t)
	node.Dockerd.Stop(t)
	cmd := node.Setup.Command("dockerd")
	script := t.TempDir() + "/dockerd"
	testnode.Must(t, os.WriteFile(script, []byte("#!/bin/sh\n"+cmd.Path+" --pidfile /run/elsewhere.pid\nexit\n"), 0o755))
	cmd.Path = script
	wrapper := testnode.StartProcess(t, "dockerd", cmd)
	wrapper.Await(t, func() error { return errorOf(testnode.Output(exec.Command("docker", "version"))) })
	dockerd := pidIn(t, testnode.ReadFile(t, "/run/elsewhere.pid"))
	testnode.WriteFile(t, "/run/docker.pid", strconv.Itoa(wrapper.PID()))
	before := placeOf(t, wrapper.PID())
	defer func() {
		node.Shim.Stop(t)
		testnode.Must(t, syscall.Kill(dockerd, syscall.SIGCONT))
		testnode.Must(t, syscall.Kill(dockerd, syscall.SIGTERM))
		wrapper.Wait(t)
		testnode.Must(t, os.Remove("/run/docker.pid"))
	}()

	testnode.Must(t, syscall.Kill(dockerd, syscall.SIGSTOP))
	node.Shim.Launch(t, "--runtime-cgroups="+cgroup)
	awaitMoved(t, cgroup, dockerd)
	if now := placeOf(t, wrapper.PID()); now != before {
		t.Errorf("the wrapper went from\n%sto\n%s", before, now)
	}
}

func TestManagerLeavesForeignDockerd(t *testing.T) {
	t.Cleanup(func() { node.Dockerd.Start(t); node.Shim.Start(t) })
	node.Shim.Stop(t)
	node.Dockerd.Stop(t)
	const tcp = "tcp://127.0.0.1:12375"
	inner := node.Setup.Command("dockerd")
	cmd := exec.Command("unshare", "--pid", "--fork", "--mount-proc", inner.Path, "-H", "unix://"+testnode.DockerSocket, "-H", tcp, "--tls=false")
	cmd.Env = inner.Env
	outer := testnode.StartProcess(t, "dockerd", cmd)
	outer.Await(t, func() error { return errorOf(testnode.Output(exec.Command("docker", "version"))) })
	dockerd := pidIn(t, testnode.Command(t, "ps", "-o", "pid=", "--ppid", strconv.Itoa(outer.PID())))
	before := placeOf(t, dockerd)
	defer func() {
		node.Shim.Stop(t)
		testnode.Must(t, syscall.Kill(dockerd, syscall.SIGTERM))
		outer.Wait(t)
	}()

	for endpoint, why := range map[string]string{"unix://" + testnode.DockerSocket: "another PID namespace", tcp: "behind " + tcp} {
		node.Shim.Restart(t, "--runtime-cgroups=/managed/foreign", "--docker-endpoint="+endpoint)
		if runtime := awaitNote(t, why); len(runtime.GetProcesses()) > 0 || runtime.GetUsage() != nil || placeOf(t, dockerd) != before {
			t.Errorf("with %s, dockerd is in\n%sand the runtime is %v", endpoint, placeOf(t, dockerd), runtime)
		}
	}
}

func TestManagerRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for flags, why := range map[string]string{
		"--runtime-cgroups=/":                                       "is the root",
		"--runtime-cgroups=/kubepods/runtime":                       "pods' tree",
		"--runtime-cgroups=runtime":                                 "absolute",
		"--runtime-cgroups-memory-limit=70%":                        "needs a cgroup",
		"--runtime-cgroups=/x --runtime-cgroups-memory-limit=100Mi": "under 150MiB",
	} {
		if _, err := testnode.Output(exec.Command(testnode.Binary, strings.Fields(flags)...)); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: %v", flags, err)
		}
	}
}

func TestParentOfTheOtherDriverIsRefused(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	config.Linux.CgroupParent = "/kubepods.slice/kubepods-pod1.slice"
	_, err := node.TryRunPod(t, config, "")
	wantRefusal(t, err, "cgroup_parent", "cgroupfs")
}
