package mirror

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// The cache lets a restarted dockshim serve after one list, without first inspecting each container.
// It only saves time: one that is lost, damaged or from another release is ignored.

const cacheID = "containers"

// cacheLayout names each field of the state, so that a release with other fields ignores the cache.
var cacheLayout = fmt.Sprintf("%#v", translate.State{})

func (m *Mirror) saveCache() {
	snapshot := m.snapshot.Load()
	saved := m.cached.Swap(snapshot)
	if saved == snapshot {
		return
	}
	state := map[string]translate.State{}
	for _, o := range *snapshot {
		// For the others, the list doesn't tell enough to describe them, or to see that they have changed.
		if !o.Adopted && !o.Unconfirmed && !o.Lost && o.Damage == nil && !o.NeverStarted() {
			state[o.ID] = o.State
		}
	}
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(state)
	if err == nil {
		err = m.cache.SaveLazily(cacheID, &pb.CacheRecord{Layout: cacheLayout, Facts: encoded.Bytes()})
	}
	if err != nil {
		klog.V(2).InfoS("Cannot save the cache of containers", "err", err)
	}
}

func (m *Mirror) loadCache() (state map[string]translate.State) {
	record, _ := m.cache.Load(cacheID)
	if record.GetLayout() != cacheLayout || gob.NewDecoder(bytes.NewReader(record.GetFacts())).Decode(&state) != nil {
		return nil
	}
	return state
}

// restore fills the empty mirror with the containers that Docker's list and the kernel show to be as
// the cache has them, and returns those. No update runs before it has finished.
func (m *Mirror) restore(summaries map[string]*container.Summary, cached map[string]translate.State) Snapshot {
	defer close(m.restored)
	restored := make(Snapshot, len(cached))
	var workers errgroup.Group
	workers.SetLimit(resyncWorkers)
	slots := restored
	for id, state := range cached {
		summary, slot := summaries[id], &slots[0]
		slots = slots[1:]
		if summary == nil || !agrees(state, summary) || state.Pid > 0 && !exists(state.Pid) {
			continue
		}
		workers.Go(func() error {
			*slot = translate.FromState(*summary, state)
			if *slot != nil {
				m.changed(nil, *slot)
			}
			return nil
		})
	}
	_ = workers.Wait()
	restored = restored.Where(func(o *translate.Object) bool { return o != nil })
	slices.SortFunc(restored, func(a, b *translate.Object) int { return strings.Compare(a.ID, b.ID) })
	m.snapshot.Store(&restored)
	m.cached.Store(&restored)
	return restored
}
