package pod

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// Network attaches pods, as network.Network does.
type Network interface {
	Plan(config *runtimeapi.PodSandboxConfig, handler string) (*pb.Attachment, error)
	Add(ctx context.Context, id string, holderPID int, attachment *pb.Attachment, sysctls map[string]string) (ips []string, err error)
	Del(ctx context.Context, id string, attachment *pb.Attachment) error
}

// Options are what a Store works with.
type Options struct {
	StateDir string
	Holders  Holders
	Network  Network
	Plugins  Plugins // Nil if NRI is off.
	// Changed is told of each change, in order for each pod. Before is nil for a new pod, and after for
	// one that is gone. It must not block.
	Changed func(before, after *Pod)
}

// Store holds the node's pods. It is safe for concurrent use.
type Store struct {
	stateDir string
	holders  Holders
	network  Network
	plugins  Plugins
	changed  func(before, after *Pod)
	records  *records.Table[*pb.SandboxRecord]

	locks    calls.Locks // By metadata, as Run must take one before there is an id.
	changing calls.Locks // By id, and held only from a change to its publication.

	unfinished calls.Unfinished // By uid.

	pods calls.Map[string, *Pod]
}

// Open lists the pods that have records. None is ready until Observe has been told of its holder.
func Open(options Options) (*Store, error) {
	table, err := records.OpenTable[*pb.SandboxRecord](filepath.Join(options.StateDir, "sandboxes"))
	if err != nil {
		return nil, err
	}
	s := &Store{
		stateDir: options.StateDir, holders: options.Holders, network: options.Network, plugins: cmp.Or[Plugins](options.Plugins, noPlugins{}),
		changed: options.Changed, records: table,
	}
	for id := range table.All() {
		s.pods.Set(id, s.compose(id, nil, nil))
	}
	return s, nil
}

// Get takes a full id. It returns nil when there is no such pod.
func (s *Store) Get(id string) *Pod { return s.pods.Get(id) }

// GetOrBare is Get, but for a pod that is gone it returns one that has nothing but the id.
func (s *Store) GetOrBare(id string) *Pod { return cmp.Or(s.Get(id), &Pod{ID: id}) }

// All lists the pods, in no order.
func (s *Store) All() []*Pod { return s.pods.Values() }

// Unfinished reports whether Run is still making a pod. No caller may see it until then.
func (s *Store) Unfinished(p *Pod) bool {
	return !p.Ready() && s.unfinished.Has(p.Sandbox.GetMetadata().GetUid(), p.Sandbox.GetCreatedAt())
}

// Find takes an id or a prefix of one.
func (s *Store) Find(prefix string) (*Pod, error) {
	if p := s.Get(prefix); p != nil {
		return p, nil
	}
	matches := slices.DeleteFunc(s.All(), func(p *Pod) bool { return !strings.HasPrefix(p.ID, prefix) })
	return calls.Only(matches, "sandbox", "pod_sandbox_id", prefix)
}

// Lock returns a pod as it stands once its lock is held. It first waits for a look at a holder that has
// had none, so that nothing is decided on a guess.
func (s *Store) Lock(ctx context.Context, prefix string, mode calls.LockMode) (p *Pod, unlock func(), err error) {
	p, err = s.Find(prefix)
	if err == nil && p.Holder != nil && p.Holder.Unconfirmed {
		err = s.holders.Confirm(ctx, p.ID)
	}
	if err != nil {
		return nil, nil, err
	}
	unlock, err = s.locks.Lock(ctx, translate.SandboxName(p.Sandbox.GetMetadata()), mode)
	if err != nil {
		return nil, nil, err
	}
	if p, err = s.Find(p.ID); err != nil {
		unlock()
	}
	return p, unlock, err
}

// Placement says where a ready pod's next container goes. Its runtime may differ from the one on record.
func (s *Store) Placement(ctx context.Context, p *Pod) (*pb.Placement, error) {
	return s.holders.Placement(ctx, p)
}

// Damaged says why each unreadable record is so.
func (s *Store) Damaged() map[string]error { return s.records.Problems() }

// Flush saves the records that the disk refused earlier.
func (s *Store) Flush() { s.records.Flush() }

// Observe takes note of a pod's holder, which is nil once it is gone.
func (s *Store) Observe(id string, holder *Holder) {
	defer s.changing.Hold(id)()
	s.publish(id, holder)
}

// Amend changes a record to say what has already happened, and so needs no room on the disk. The edit gets a
// copy, which is empty if there was no record.
func (s *Store) Amend(id string, edit func(*pb.SandboxRecord)) {
	_ = s.change(id, func() error {
		record := proto.CloneOf(cmp.Or(s.records.Get(id), &pb.SandboxRecord{}))
		edit(record)
		s.records.Keep(id, record)
		return nil
	})
}

// Resize only takes note of a pod's resources: its cgroup belongs to the kubelet.
func (s *Store) Resize(ctx context.Context, r *runtimeapi.UpdatePodSandboxResourcesRequest) error {
	p, unlock, err := s.Lock(ctx, r.GetPodSandboxId(), calls.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	if p.Record == nil { // One made here would keep the sandbox from being imported.
		return fmt.Errorf("sandbox %s has no readable record: %w", p.ID, errdefs.ErrFailedPrecondition)
	}
	if err := s.plugins.PodResizing(ctx, p, r); err != nil {
		return err
	}
	s.Amend(p.ID, func(record *pb.SandboxRecord) {
		record.Overhead = translate.MergeResources(record.GetOverhead(), r.GetOverhead())
		record.Resources = translate.MergeResources(record.GetResources(), r.GetResources())
	})
	s.plugins.PodResized(ctx, s.GetOrBare(p.ID))
	return nil
}

// save makes a record durable before anything can act on it.
func (s *Store) save(id string, record *pb.SandboxRecord) error {
	return s.change(id, func() error { return s.records.Put(id, record) })
}

// change publishes what write does to a pod's record.
func (s *Store) change(id string, write func() error) error {
	defer s.changing.Hold(id)()
	err := write()
	s.publish(id, s.GetOrBare(id).Holder)
	return err
}

func (s *Store) publish(id string, holder *Holder) {
	before := s.Get(id)
	after := s.compose(id, before, holder)
	if after == nil {
		s.pods.Delete(id)
	} else {
		s.pods.Set(id, after)
	}
	if before != after {
		s.changed(before, after)
	}
}

// compose is the one place where a record meets its holder. It returns nil if there is neither.
func (s *Store) compose(id string, before *Pod, holder *Holder) *Pod {
	record := s.records.Get(id)
	if record == nil && holder == nil {
		return nil
	}
	standIn := cmp.Or(holder, &Holder{})
	p := &Pod{
		ID: id, Record: record, Holder: holder,
		Sandbox: cmp.Or(record.GetSandbox(), standIn.Sandbox), Placement: cmp.Or(record.GetPlacement(), standIn.Placement),
	}
	if before != nil && before.Sandbox == p.Sandbox {
		p.maps = before.maps
	} else {
		p.maps = translate.EncodeSandboxMaps(p.Sandbox)
	}
	return p
}
