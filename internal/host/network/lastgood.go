package network

import (
	"bytes"
	"cmp"
	"strings"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/containernetworking/cni/libcni"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// lastGoodID names the record of a handler's folder.
func lastGoodID(handler string) string { return strings.TrimSuffix("last-good-"+handler, "-") }

// lastGood is the latest config that was read whole. It is stored, so that a restart while its file
// is broken costs the node neither its Ready state nor its network.
type lastGood struct {
	store  *records.Store[*pb.CNIConfigRecord] // May be nil.
	id     string
	status atomic.Pointer[Status]
	// unsaved is set while the store holds an older config, as after a write to a full disk.
	unsaved atomic.Bool
}

func (l *lastGood) load() {
	record, err := l.store.Load(l.id)
	var list *libcni.NetworkConfigList
	if err == nil {
		list, err = libcni.NetworkConfFromBytes(record.GetConfig())
	}
	if err == nil && len(list.Plugins) > 0 { // Release 8f345a0 took an empty list for a good one.
		l.status.Store(&Status{File: record.GetFile(), Name: list.Name, list: list})
	} else if err != nil && !errdefs.IsNotFound(err) {
		klog.ErrorS(err, "Cannot read the last good CNI config")
	}
}

// get returns the zero Status when there is none.
func (l *lastGood) get() Status { return *cmp.Or(l.status.Load(), &Status{}) }

func (l *lastGood) set(file string, list *libcni.NetworkConfigList) {
	old := l.status.Swap(&Status{File: file, Name: list.Name, list: list})
	if l.store == nil || !l.unsaved.Load() && old != nil && old.File == file && bytes.Equal(old.list.Bytes, list.Bytes) {
		return
	}
	// Without a sync, as the kubelet's Status call is waiting.
	err := l.store.SaveLazily(l.id, &pb.CNIConfigRecord{File: file, Config: list.Bytes})
	failedBefore := l.unsaved.Swap(err != nil)
	if err != nil && !failedBefore {
		klog.ErrorS(err, "Cannot store the last good CNI config")
	}
}
