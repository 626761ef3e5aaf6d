//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

// runLabelled runs a pod with one idle container, labelled as by a kubelet.
func runLabelled(t *testing.T) (*testnode.Pod, *testnode.Container) {
	podConfig, config := testnode.PodConfig(t), testnode.ContainerConfig("app", testnode.Idle)
	podConfig.Labels = map[string]string{"io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.uid": "u1", "tier": "front"}
	config.Labels = map[string]string{"io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.container.name": "app"}
	pod := node.RunPod(t, podConfig)
	return pod, pod.Start(t, config)
}

func listRecords(t *testing.T) (map[string]*containersapi.Container, map[string]*task.Process) {
	t.Helper()
	records, tasks, err := testnode.ListRecords()
	testnode.Must(t, err)
	return records, tasks
}

// awaitCounts waits until there are so many records and tasks.
func awaitCounts(t *testing.T, wantRecords, wantTasks int) {
	t.Helper()
	testnode.Eventually(t, func() error {
		records, tasks, err := testnode.ListRecords()
		return errors.Join(err, testnode.Is("records", len(records), wantRecords), testnode.Is("tasks", len(tasks), wantTasks))
	})
}

func TestRecordsFollowTheirContainers(t *testing.T) {
	pod, c := runLabelled(t)
	testnode.Eventually(t, testnode.RecordsMatchDocker)
	records, _ := listRecords(t)
	describe := func(id string) string { return fmt.Sprint(records[id].GetImage(), " ", records[id].GetLabels()) }
	testnode.Equal(t, "the sandbox's record", describe(pod.ID),
		testnode.Pause+" map[io.cri-containerd.kind:sandbox io.kubernetes.pod.name:web io.kubernetes.pod.namespace:shop io.kubernetes.pod.uid:u1]")
	testnode.Equal(t, "the container's record", describe(c.ID),
		testnode.Busybox+" map[io.kubernetes.container.name:app io.kubernetes.pod.name:web io.kubernetes.pod.namespace:shop]")
	if processes := testnode.Command(t, "ps", "-eo", "args"); strings.Contains(processes, "task-stub") {
		t.Errorf("a stub stayed behind:\n%s", processes)
	}

	// The tasks give no power over the containers.
	testnode.WantCode(t, testnode.WithRecords(func(ctx context.Context, r testnode.Records) error {
		_, err := r.Tasks.Kill(ctx, &tasksapi.KillRequest{ContainerID: c.ID, Signal: 9})
		return err
	}), codes.Unimplemented)

	c.Stop(t, 0)
	_, tasks := listRecords(t)
	testnode.Equal(t, "the task of an exited container", tasks[c.ID].GetStatus(), task.Status_STOPPED)
	testnode.Docker(t, "rm", c.ID)
	awaitCounts(t, 1, 1)
	pod.Remove(t)
	awaitCounts(t, 0, 0)
}

func TestRecordsAreMadeWholeAgain(t *testing.T) {
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{SeparateContainerd: true, Config: map[string]any{"live-restore": true}})
	testnode.Eventually(t, node.Ready)
	wantDoctor(t, "dockshim", "", "kubelet metrics", proto.Finding_OK, "/run/containerd/containerd.sock")
	pod, c := runLabelled(t)
	for _, mishap := range []struct {
		name   string
		happen func(*testing.T)
	}{
		{"dockshim stops", func(t *testing.T) {
			gone := pod.Run(t, "gone", testnode.Idle)
			testnode.Eventually(t, testnode.RecordsMatchDocker)
			node.Shim.Stop(t)
			testnode.AwaitParkedRecords(t, pod.ID, c.ID, gone.ID)
			testnode.Docker(t, "rm", "--force", gone.ID)
			node.Shim.Start(t)
		}},
		{"dockshim is replaced and restarted", func(t *testing.T) {
			// A task that was made again would have a new folder.
			mark := "/run/containerd/io.containerd.runtime.v2.task/k8s.io/" + c.ID + "/mark"
			testnode.Must(t, os.WriteFile(mark, nil, 0o644))
			for range 2 {
				node.Shim.Stop(t)
				testnode.Command(t, "cp", os.Getenv("DOCKSHIM_BIN"), testnode.Binary)
				node.Shim.Start(t)
				testnode.Eventually(t, func() error {
					return testnode.Is("a caretaker runs", strings.Contains(testnode.Command(t, "ps", "-eo", "args"), "dockshim-caretaker /"), false)
				})
				testnode.Eventually(t, testnode.RecordsMatchDocker)
			}
			testnode.ReadFile(t, mark)
		}},
		{"dockshim is killed", func(t *testing.T) { node.Shim.Kill(t); node.Shim.Start(t) }},
		{"dockerd restarts", func(t *testing.T) { node.Dockerd.Restart(t) }},
		{"containerd is killed", func(t *testing.T) { node.Dockerd.Containerd.Kill(t); node.Dockerd.StartContainerd(t) }},
		{"containerd restarts while dockshim is frozen", func(t *testing.T) {
			node.Shim.Signal(t, syscall.SIGSTOP)
			defer node.Shim.Signal(t, syscall.SIGCONT)
			// cAdvisor's calls have no deadline of their own, so containerd must end this one.
			testnode.Must(t, testnode.WithRecords(func(ctx context.Context, r testnode.Records) error {
				_, _ = r.Tasks.Get(ctx, &tasksapi.GetRequest{ContainerID: c.ID})
				return ctx.Err()
			}))
			node.Dockerd.Containerd.Stop(t)
			node.Dockerd.StartContainerd(t)
			awaitCounts(t, 2, 0)
			if log := node.Dockerd.Containerd.Log(); strings.Contains(log, "deadline exceeded") {
				t.Errorf("containerd waited for dockshim:\n%s", log)
			}
		}},
		{"a task is deleted by hand", func(t *testing.T) {
			// Only now and then does the new task come before containerd has finished with the old one.
			for range 40 {
				testnode.Within(t, 30*time.Second, testnode.RecordsMatchDocker)
				testnode.Eventually(t, func() error {
					return testnode.WithRecords(func(ctx context.Context, r testnode.Records) error {
						_, err := r.Tasks.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: c.ID})
						return err
					})
				})
			}
		}},
		{"the shim binary is missing", func(t *testing.T) {
			// Its link goes first, as this pod's containers need the program itself to start.
			testnode.Must(t, os.Remove(testnode.TaskStub))
			// Now no record can have a task, and so none is left.
			withdrawn := pod.Run(t, "withdrawn", testnode.Idle)
			testnode.Eventually(t, func() error {
				records, _ := listRecords(t)
				return testnode.Is("the new container has a record", records[withdrawn.ID] != nil, false)
			})
			t.Cleanup(func() { node.Shim.Restart(t) })
			node.Shim.Stop(t)
			// The stop may fall into a new try for the withdrawn record, which is then parked too.
			testnode.AwaitParkedRecords(t, pod.ID, c.ID)
			startBare(t, "dockshim")
			wantDoctor(t, "dockshim", "", "kubelet metrics", proto.Finding_WARN, "containerd-shim-dockshim-v1 is missing")
			testnode.Eventually(t, testnode.RecordsMatchDocker)
		}},
	} {
		if t.Failed() {
			return
		}
		testnode.Eventually(t, testnode.RecordsMatchDocker)
		t.Run(mishap.name, func(t *testing.T) {
			node.Watch(t)
			mishap.happen(t)
			testnode.Eventually(t, node.Ready)
			testnode.Within(t, 30*time.Second, testnode.RecordsMatchDocker)
		})
	}
}

func TestRecordsOfOthersAreLeftAlone(t *testing.T) {
	_, c := runLabelled(t)
	testnode.Eventually(t, testnode.RecordsMatchDocker)
	node.Shim.Use(t, "--cadvisor-records=false")
	awaitCounts(t, 0, 0)
	wantDoctor(t, "dockshim", "", "kubelet metrics", proto.Finding_OK, "off")

	// One of them even has the id of a container of ours.
	for _, id := range []string{strings.Repeat("ab", 32), c.ID} {
		foreign := &containersapi.Container{
			ID: id, Labels: c.Config.GetLabels(), Runtime: &containersapi.Container_Runtime{Name: "io.containerd.runc.v2"},
			Spec: &anypb.Any{TypeUrl: "example.com/spec", Value: []byte("theirs")},
		}
		testnode.Must(t, testnode.WithRecords(func(ctx context.Context, r testnode.Records) error {
			_, err := r.Containers.Create(ctx, &containersapi.CreateContainerRequest{Container: foreign})
			return err
		}))
		defer func() {
			testnode.Must(t, testnode.WithRecords(func(ctx context.Context, r testnode.Records) error {
				found, err := r.Containers.Get(ctx, &containersapi.GetContainerRequest{ID: id})
				testnode.Equal(t, "the spec of another's record", string(found.GetContainer().GetSpec().GetValue()), "theirs")
				_, deleteErr := r.Containers.Delete(ctx, &containersapi.DeleteContainerRequest{ID: id})
				return errors.Join(err, deleteErr)
			}))
		}()
	}
	node.Shim.Restart(t)
	awaitCounts(t, 1, 1)
	c.Remove(t)
	node.Shim.Restart(t, "--cadvisor-records=false")
	awaitCounts(t, 0, 0)
}

func TestRecordsWhereTheKubeletDoesNotLook(t *testing.T) {
	wantDoctor(t, "dockshim", "", "kubelet metrics", proto.Finding_WARN, "the kubelet looks at /run/containerd/containerd.sock")
	node.Shim.Stop(t)
	defer node.Shim.Start(t)
	for version, hasFlag := range map[string]bool{"v1.36.2": true, "v1.37.0": false} {
		dir := t.TempDir()
		testnode.Must(t, os.WriteFile(dir+"/kubelet", []byte("#!/bin/sh\necho Kubernetes "+version+"\n"), 0o755))
		out, err := testnode.Output(exec.Command("env", "PATH="+dir+":"+os.Getenv("PATH"), "dockshim", "doctor", "-o", "json"))
		testnode.Must(t, err)
		testnode.Contains(t, "the cure for "+version, out, "run containerd as a service")
		testnode.Equal(t, "the cure for "+version+" is a flag", strings.Contains(out, "/run/docker/containerd/containerd.sock; as"), hasFlag)
	}
}
