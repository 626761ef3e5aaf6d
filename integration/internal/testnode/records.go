package testnode

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// TaskStub is the runtime of each record that dockshim keeps for the kubelet's cAdvisor.
const TaskStub = "/run/dockshim/cadvisor/dockshim-task-stub"

// Records is a client of the k8s.io namespace in Docker's containerd, which is where cAdvisor looks containers up.
type Records struct {
	Containers containersapi.ContainersClient
	Tasks      tasksapi.TasksClient
}

// WithRecords connects to the containerd that Docker uses now, for the length of use.
func WithRecords(use func(context.Context, Records) error) error {
	socket := "/run/docker/containerd/containerd.sock"
	if _, err := os.Stat(socket); err != nil {
		socket = ContainerdSocket
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(context.Background(), "containerd-namespace", "k8s.io"), Timeout)
	defer cancel()
	return use(ctx, Records{containersapi.NewContainersClient(conn), tasksapi.NewTasksClient(conn)})
}

// ListRecords returns dockshim's records, and all tasks of their namespace, by id.
func ListRecords() (records map[string]*containersapi.Container, tasks map[string]*task.Process, err error) {
	records, tasks = map[string]*containersapi.Container{}, map[string]*task.Process{}
	err = WithRecords(func(ctx context.Context, r Records) error {
		containers, containersErr := r.Containers.List(ctx, &containersapi.ListContainersRequest{})
		for _, c := range containers.GetContainers() {
			if c.GetRuntime().GetName() == TaskStub {
				records[c.GetID()] = c
			}
		}
		processes, tasksErr := r.Tasks.List(ctx, &tasksapi.ListTasksRequest{})
		for _, p := range processes.GetTasks() {
			tasks[p.GetID()] = p
		}
		return errors.Join(containersErr, tasksErr)
	})
	return records, tasks, err
}

// RecordsMatch returns nil if each container that has a pid has a usable record and a task with that pid,
// and no record or task is of a container that is not in the map.
func RecordsMatch(pids map[string]int) error {
	records, tasks, err := ListRecords()
	errs := []error{err}
	for id, pid := range pids {
		if spec := string(records[id].GetSpec().GetValue()); pid > 0 && (spec != `{"process":{}}` || int(tasks[id].GetPid()) != pid) {
			errs = append(errs, fmt.Errorf("%.12s runs as %d, but for cAdvisor has the spec %q and the task %v", id, pid, spec, tasks[id]))
		}
	}
	for id := range records {
		if _, exists := pids[id]; !exists {
			errs = append(errs, fmt.Errorf("leaked containerd record %s", id))
		} else if tasks[id] == nil {
			errs = append(errs, fmt.Errorf("the containerd record %.12s has no task", id))
		}
	}
	for id := range tasks {
		if records[id] == nil {
			errs = append(errs, fmt.Errorf("leaked containerd task %s", id))
		}
	}
	return errors.Join(errs...)
}

// RecordsMatchDocker is RecordsMatch for the pods' containers in the node's Docker, and their holder processes.
func RecordsMatchDocker() error {
	out, err := Output(exec.Command("sh", "-c", `docker ps --all --quiet --filter name=k8s_ | xargs -r docker inspect --format '{{.Id}} {{.State.Pid}}'`))
	pids := Holders()
	for line := range strings.Lines(out) {
		var id string
		var pid int
		_, scanErr := fmt.Sscan(line, &id, &pid)
		pids[id], err = pid, errors.Join(err, scanErr)
	}
	return errors.Join(err, RecordsMatch(pids))
}

// AwaitParkedRecords waits until there is no task, each id has a record, and every record says that dockshim is not running.
func AwaitParkedRecords(t T, ids ...string) {
	t.Helper()
	Eventually(t, func() error {
		records, tasks, err := ListRecords()
		for _, id := range slices.AppendSeq(ids, maps.Keys(records)) {
			err = errors.Join(err, Is("the spec of "+id, string(records[id].GetSpec().GetValue()), `{"process":"dockshim is not running"}`))
		}
		return errors.Join(err, Is("tasks", len(tasks), 0))
	})
}
