//go:build linux

package oci

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
)

// lateFields are those of an adjustment that an older runtime would pass over without a word, each with the
// version of the OCI spec that brought it.
var lateFields = []struct {
	parent, name string
	since        []int
}{
	{"process", "scheduler", []int{1, 1}}, {"process", "ioPriority", []int{1, 1}},
	{"linux", "netDevices", []int{1, 3}}, {"linux", "memoryPolicy", []int{1, 3}},
}

// checkRuntimeKnows refuses an adjustment that would be dropped. It asks the runtime only if there is such a risk.
func (e *Edits) checkRuntimeKnows() error {
	for _, field := range lateFields {
		if parent, _ := e.Adjustment.Patch.child(field.parent); parent[field.name] != nil && slices.Compare(e.newestSpec(), field.since) < 0 {
			return fmt.Errorf("%s is too old for %s.%s, which an NRI plugin or a CDI device sets", e.Runtime[0], field.parent, field.name)
		}
	}
	return nil
}

// newestSpec returns the version of the OCI spec that the runtime knows, which is 0.0 if it can't tell.
func (e *Edits) newestSpec() []int {
	var features struct {
		OCIVersionMax string `json:"ociVersionMax"`
	}
	version := []int{0, 0}
	if out, err := exec.Command(e.Runtime[0], append(slices.Clone(e.Runtime[1:]), "features")...).Output(); err == nil && json.Unmarshal(out, &features) == nil {
		_, _ = fmt.Sscanf(features.OCIVersionMax, "%d.%d", &version[0], &version[1])
	}
	return version
}
