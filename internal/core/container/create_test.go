package container_test

import (
	"bytes"
	"context"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

func isProbe(name string) bool { return strings.HasPrefix(name, translate.TransientPrefix) }

// Its Docker name, and the name of its lock, would be those of its pod's pause container.
func TestAContainerMayBeNamedPOD(t *testing.T) {
	r := newRig(t)
	podID := r.runPod(0)
	id, err := r.Create(t.Context(), request(podID, "POD"))
	r.must(err)
	r.must(r.Start(t.Context(), id))
	r.crash()
	if c, err := r.FindRunning(id); err != nil || c.Container.GetMetadata().GetName() != "POD" || !r.Pods.Get(podID).Ready() || len(r.Pods.All()) != 1 {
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
	// The first is while a probe container exists, and the second just after Docker has created the real one.
	for _, inside := range []string{"docker.Images.ReadFile", "mirror.Writer.show"} {
		r := newRig(t)
		podID := r.runPod(0)
		func() {
			defer func() {
				if recover() != inside {
					t.Errorf("no panic inside %s", inside)
				}
			}()
			_, _ = r.Create(panicky{t.Context(), inside}, request(podID, "app"))
		}()
		if left := r.engine.Containers(); len(left) != 1 {
			t.Errorf("after a panic inside %s, Docker has %+v", inside, left)
		}
		r.must(r.Pods.Remove(t.Context(), podID, r.Store)) // The pod's lock is free again.
	}
}
