package network

import (
	"bytes"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/containernetworking/cni/libcni"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/state"
	pb "github.com/dockshim/dockshim/proto"
)

const lastGoodID = "last-good"

// lastGood is the latest config that was read whole. It is stored, so that a restart while its file
// is broken costs the node neither its Ready state nor its network.
type lastGood struct {
	store  *state.Store[*pb.CNIConfigRecord] // May be nil.
	status atomic.Pointer[Status]
}

func (l *lastGood) load() {
	if l.store == nil {
		return
	}
	record, err := l.store.Load(lastGoodID)
	var list *libcni.NetworkConfigList
	if err == nil {
		list, err = libcni.NetworkConfFromBytes(record.GetConfig())
	}
	if err == nil {
		l.status.Store(&Status{File: record.GetFile(), Name: list.Name, list: list})
	} else if !errdefs.IsNotFound(err) {
		klog.ErrorS(err, "Can't read the last good CNI config")
	}
}

// get returns the zero Status when there is none.
func (l *lastGood) get() Status {
	if status := l.status.Load(); status != nil {
		return *status
	}
	return Status{}
}

func (l *lastGood) set(file string, list *libcni.NetworkConfigList) {
	old := l.status.Swap(&Status{File: file, Name: list.Name, list: list})
	if l.store == nil || old != nil && old.File == file && bytes.Equal(old.list.Bytes, list.Bytes) {
		return
	}
	// Without a sync, as the kubelet's Status call is waiting.
	if err := l.store.SaveLazily(lastGoodID, &pb.CNIConfigRecord{File: file, Config: list.Bytes}); err != nil {
		klog.ErrorS(err, "Can't store the last good CNI config")
	}
}
