package cluster

import (
	"fmt"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Minor is the second number of the kubelet's version, such as 34.
func Minor(t testnode.T) int {
	var minor int
	_, err := fmt.Sscanf(testnode.Command(t, "kubelet", "--version"), "Kubernetes v1.%d", &minor)
	testnode.Must(t, err)
	return minor
}

// testedFeatures are those that some supported version has, but leaves off.
var testedFeatures = []struct {
	gate          string
	since, onFrom int
}{
	{"SidecarContainers", 28, 29},
	{"UserNamespacesSupport", 28, 33},
	{"InPlacePodVerticalScaling", 27, 33},
	{"ImageVolume", 31, 35},
}

// featureGates is the flag that turns those on. A program refuses to start with a gate that it doesn't know.
func featureGates(t testnode.T) string {
	var gates []string
	minor := Minor(t)
	for _, feature := range testedFeatures {
		if feature.since <= minor && minor < feature.onFrom {
			gates = append(gates, feature.gate+"=true")
		}
	}
	return "--feature-gates=" + strings.Join(gates, ",")
}
