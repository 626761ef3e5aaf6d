package shim

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/stats"
)

// layerStore implements stats.LayerStore. Its records only save work: a layer whose record is
// lost or damaged is measured again.
type layerStore struct {
	engine  *docker.Client
	records *records.Store[*pb.LayerRecord]
	dir     atomic.Value // A string.
}

// connected finds the image store of a daemon that may be a new one, and drops the records of
// containers that were removed while we were away.
func (l *layerStore) connected(gone func(id string) bool) {
	l.dir.Store(l.engine.Daemon().StoreDir(context.Background()))
	ids, err := l.records.IDs()
	for _, id := range ids {
		if gone(id) {
			err = errors.Join(err, l.records.Remove(id))
		}
	}
	if err != nil {
		klog.ErrorS(err, "Cannot clear away the records of old layers")
	}
}

func (l *layerStore) Dir() string {
	dir, _ := l.dir.Load().(string)
	return dir
}

func (l *layerStore) Size(ctx context.Context, id string) (uint64, error) {
	size, err := l.engine.LayerSize(ctx, id)
	return uint64(size), err
}

func (l *layerStore) Load(id string) stats.SavedLayer {
	record, _ := l.records.Load(id)
	return stats.SavedLayer{Dir: record.GetDir(), FinishedAt: translate.Time(record.GetFinishedAt()), Bytes: record.GetBytes(), Inodes: record.GetInodes()}
}

func (l *layerStore) Save(id string, layer stats.SavedLayer) error {
	if layer == (stats.SavedLayer{}) {
		return l.records.Remove(id)
	}
	record := &pb.LayerRecord{Dir: layer.Dir, Bytes: layer.Bytes, Inodes: layer.Inodes}
	if !layer.FinishedAt.IsZero() {
		record.FinishedAt = layer.FinishedAt.UnixNano()
	}
	return l.records.SaveLazily(id, record)
}
