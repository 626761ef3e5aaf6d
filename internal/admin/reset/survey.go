// Package reset finds and removes what dockshim has made on a node, for an operator who is leaving it.
//
// The survey reads the disk, Docker and containerd itself, and changes nothing. So it serves for a dry run, and
// afterwards shows that nothing is left.
package reset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
	"github.com/dockshim/dockshim/internal/host/firewall"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// Node is where to look.
type Node struct {
	engine   *docker.Client
	stateDir string
}

// NewNode takes the absolute path of the state folder.
func NewNode(engine *docker.Client, stateDir string) Node { return Node{engine, stateDir} }

// Inventory is all that dockshim has on a node.
type Inventory struct {
	Pods []*Pod
	// Containers are those that dockshim makes for its own use: to hold an image, or to look into one.
	Containers []string
	// Namespaces, Records and Files are the ids of pinned network namespaces, those of records in containerd, and paths.
	Namespaces, Records, Files []string
	// Chains describe the firewall's chains that let pods through.
	Chains []string

	containerdSocket string
	published        string // containerd's copy of the shim binary, if it has one.
}

// Pod is a sandbox, or just the containers that one has left.
type Pod struct {
	ID, Name   string
	Running    bool
	Addresses  []string
	Containers int
}

// Survey fails if Docker is away, since it could then not tell whether pods run.
func (n Node) Survey(ctx context.Context) (*Inventory, error) {
	daemon, err := n.engine.Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask Docker for the pods' containers: %w", err)
	}
	found := &Inventory{Namespaces: network.Pinned(), Files: n.files(), containerdSocket: daemon.ContainerdSocket()}
	// If containerd is away, the list of its records fails too.
	if dir, _ := daemon.ShimDir(ctx); dir != "" {
		if _, err := os.Lstat(filepath.Join(dir, stub.Program)); err == nil {
			found.published, found.Files = filepath.Join(dir, stub.Program), append(found.Files, dir)
		}
	}
	pods := podsByID{}
	pods.addRecorded(n.stateDir)
	transients, transientsErr := n.ownContainers(ctx, translate.TransientLabel, translate.TransientPrefix)
	holds, holdsErr := n.ownContainers(ctx, translate.HoldLabel, translate.HoldPrefix)
	found.Containers = slices.Concat(transients, holds)
	found.Records, err = cadvisor.ListRecords(ctx, found.containerdSocket)
	chains, chainsErr := firewall.Installed()
	found.Chains = chains
	err = errors.Join(err, transientsErr, holdsErr, chainsErr, pods.addFromDocker(ctx, n.engine))
	found.Pods = slices.SortedFunc(maps.Values(pods), func(a, b *Pod) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return found, err
}

// ownContainers goes by the name too, since an image can supply any label.
func (n Node) ownContainers(ctx context.Context, label, namePrefix string) (ids []string, _ error) {
	summaries, err := n.engine.ListContainers(ctx, label)
	for _, summary := range summaries {
		if strings.HasPrefix(docker.NameOf(summary), namePrefix) {
			ids = append(ids, summary.ID)
		}
	}
	return ids, err
}

type podsByID map[string]*Pod

func (pods podsByID) add(id string, sandbox *pb.Sandbox) *Pod {
	if pods[id] == nil {
		pods[id] = &Pod{ID: id, Name: "(unknown)"}
	}
	if metadata := sandbox.GetMetadata(); metadata != nil {
		pods[id].Name = metadata.GetNamespace() + "/" + metadata.GetName()
	}
	return pods[id]
}

// addRecorded lists a pod even if its record is unreadable.
func (pods podsByID) addRecorded(stateDir string) {
	for id, record := range records.Peek[*pb.SandboxRecord](filepath.Join(stateDir, "sandboxes")) {
		pods.add(id, record.GetSandbox()).Addresses = record.GetSetUp().GetIps()
	}
	for id, record := range records.Peek[*pb.HolderRecord](pod.HoldersDir) {
		isTrials := record.GetSandbox().GetMetadata() == nil
		pods.add(id, record.GetSandbox()).Running = !isTrials && holder.Alive(int(record.GetPid()), id)
	}
}

func (pods podsByID) addFromDocker(ctx context.Context, engine *docker.Client) error {
	summaries, err := engine.ListContainers(ctx, translate.TypeLabel)
	for _, summary := range summaries {
		details, err := engine.InspectContainer(ctx, summary.ID)
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		}
		if o := translate.FromInspect(details, nil, takeover.Describe); o != nil {
			p := pods.add(cmp.Or(o.Container.GetSandboxId(), o.ID), o.Sandbox)
			p.Running = p.Running || o.Running()
			p.Containers++
		}
	}
	return err
}

// Running returns the names of the pods that have a process.
func (i *Inventory) Running() (names []string) {
	for _, p := range i.Pods {
		if p.Running {
			names = append(names, p.Name)
		}
	}
	return names
}

// Lines describes the inventory. It has none if nothing is left.
func (i *Inventory) Lines() (lines []string) {
	for _, p := range i.Pods {
		facts := append([]string{map[bool]string{true: "running", false: "stopped"}[p.Running], fmt.Sprint("containers: ", p.Containers)}, p.Addresses...)
		lines = append(lines, fmt.Sprintf("pod %q, %.13s (%s)", p.Name, p.ID, strings.Join(facts, ", ")))
	}
	for _, id := range i.Containers {
		lines = append(lines, fmt.Sprintf("container %.13s, which dockshim made for its own use", id))
	}
	for _, id := range i.Namespaces {
		lines = append(lines, "network namespace "+network.NamespacePath(id))
	}
	for _, chain := range i.Chains {
		lines = append(lines, "firewall chain "+chain)
	}
	if len(i.Records) > 0 {
		lines = append(lines, fmt.Sprint("records in containerd for the kubelet's metrics: ", len(i.Records)))
	}
	for _, path := range i.Files {
		lines = append(lines, "dockshim's files in "+path)
	}
	return lines
}

func (n Node) files() (folders []string) {
	if len(stateFiles(n.stateDir)) > 0 {
		folders = append(folders, n.stateDir)
	}
	if n.hasStoredFlags() {
		folders = append(folders, flagsDir)
	}
	if _, err := os.Lstat(records.RunDir); err == nil {
		folders = append(folders, records.RunDir)
	}
	return folders
}

// hasStoredFlags is false for those that name another state folder, whose reset will need them.
func (n Node) hasStoredFlags() bool {
	flags, _ := StoredFlags()
	return flags.GetStateDir() == n.stateDir
}
