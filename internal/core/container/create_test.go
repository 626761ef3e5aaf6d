package container_test

import (
	"bytes"
	"context"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

func isTransient(name string) bool { return strings.HasPrefix(name, translate.TransientPrefix) }

// Its Docker name, and the name of its lock, would be those of its pod's pause container.
func TestAContainerMayBeNamedPOD(t *testing.T) {
	r := coretest.New(t, coretest.Failed)
	podID := r.RunPod(0)
	id, err := r.Containers.Create(t.Context(), r.Request(podID, "POD"))
	r.Must(err)
	r.Must(r.Containers.Start(t.Context(), id))
	r.Crash()
	if c, err := r.Containers.FindRunning(id); err != nil || c.Record.GetMetadata().GetName() != "POD" || !r.Pods.Get(podID).Ready() || len(r.Pods.All()) != 1 {
		t.Errorf("the container is %+v, %v, and the pods are %+v", c, err, r.Pods.All())
	}
}

// panicky is a context that panics when it is used inside the named function.
type panicky struct {
	context.Context
	inside string
}

func (p panicky) Done() <-chan struct{} {
	if bytes.Contains(debug.Stack(), []byte(p.inside)) {
		panic(p.inside)
	}
	return p.Context.Done()
}

func TestAPanicInCreateIsUndone(t *testing.T) {
	// The first is while a transient container exists, and the second just after Docker has created the real one.
	for _, inside := range []string{"docker.(*Client).ReadFile", "mirror.(*Mirror).require"} {
		r := coretest.New(t, coretest.Failed)
		podID := r.RunPod(0)
		func() {
			defer func() {
				if recover() != inside {
					t.Errorf("no panic inside %s", inside)
				}
			}()
			_, _ = r.Containers.Create(panicky{t.Context(), inside}, r.Request(podID, "app"))
		}()
		if left := r.Engine.Containers(); len(left) != 1 {
			t.Errorf("after a panic inside %s, Docker has %+v", inside, left)
		}
		r.Must(r.Pods.Remove(t.Context(), podID, r.Containers)) // The pod's lock is free again.
	}
}
