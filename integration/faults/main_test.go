//go:build integration

// Package faults shows that dockshim loses nothing and leaks nothing under crashes, hangs and bad input.
//
// Faults come from outside the product: signals, mounts, the docker command, and the Engine, proxy and
// CNI plugins of internal/docker/dockertest. Each test gets a rig, drives it as the kubelet would, and ends with
// the same audit of the whole node. The default is a short form; -soak is the full one.
//
// Tests on real Docker run with each kind of pod. Those on the fake Engine run only with pause containers.
package faults

import (
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

var (
	soak = flag.Bool("soak", false, "run the full form")
	seed = flag.Uint64("seed", 1, "the seed of every random choice")

	node = testnode.New(testnode.Config{NoShim: true})
)

func TestMain(m *testing.M) {
	dockertest.CNIPluginMain()
	node.Main(m)
}

// scale chooses between the short form and the full one.
func scale(short, full int) int {
	if *soak {
		return full
	}
	return short
}

func newRand(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(*seed, stream)) }
