//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Falco and a stand-alone cAdvisor use a spec's process without a check. Falco takes an empty linux for a privileged container.
func TestRecordsHaveAProcess(t *testing.T) {
	pod := node.NewPod(t)
	ids := []string{pod.ID, pod.Run(t, "app", testnode.Idle).ID}
	readable := func() error {
		records, _, err := testnode.ListRecords()
		for _, id := range ids {
			var spec specs.Spec
			err = errors.Join(err, json.Unmarshal(records[id].GetSpec().GetValue(), &spec))
			err = errors.Join(err, testnode.Is("it has a process", spec.Process != nil, true), testnode.Is("it has a linux", spec.Linux != nil, false))
		}
		return err
	}
	testnode.Eventually(t, readable)

	// Earlier releases wrote an empty spec.
	node.Shim.Kill(t)
	records, _, err := testnode.ListRecords()
	for _, id := range ids {
		records[id].Spec.Value = []byte("{}")
		err = errors.Join(err, testnode.WithRecords(func(ctx context.Context, r testnode.Records) error {
			_, err := r.Containers.Update(ctx, &containersapi.UpdateContainerRequest{Container: records[id], UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"spec"}}})
			return err
		}))
	}
	node.Shim.Start(t)
	testnode.Must(t, err)
	testnode.Eventually(t, readable)
	testnode.Eventually(t, testnode.RecordsMatchDocker)
}
