package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// The prefixes of the measures at other sizes.
const (
	moreReal  = "more: "
	fakeSmall = "small: "
	fakeLarge = "large: "
)

// The other sizes. For 110 pods: 250 real ones; and 1,100 on the fake Engine, with 5,000 exited containers.
func morePods(pods int) int   { return pods * 25 / 11 }
func fakeExited(pods int) int { return pods * 50 / 11 }

const fakeFactor = 10

// scale adds real pods, on one store.
func (b *bench) scale() {
	if b.run.store == testnode.Containerd {
		b.grow(morePods(*pods))
		b.costs(moreReal)
	}
}

// costs measures what could grow faster than the work.
func (b *bench) costs(prefix string, flags ...string) {
	for _, r := range b.lists() {
		b.sample(prefix+r.measure, r.call)
	}
	b.footprint(prefix)
	b.restart(prefix, flags...)
}

// fakeScale runs dockshim on the fake Engine, at two sizes. Each running container is a real process in a real
// cgroup, so its stats cost what they would on Docker. The pods are on the host's network.
func (b *bench) fakeScale() {
	b.node.Dockerd.Stop(b)
	const dir = "/var/lib/fake"
	testnode.Must(b, os.MkdirAll(dir, 0o755))
	version := "1"
	if cgroupV2() {
		version = "2"
	}
	engine, err := dockertest.Start(dockertest.Options{Dir: dir, CgroupVersion: version, Processes: true, OnChange: keepCgroup})
	testnode.Must(b, err)
	engine.AddImage(dockertest.Image{RepoTags: []string{testnode.Pause}})
	b.image, b.hostNetwork = engine.AddImage(dockertest.Image{RepoTags: []string{testnode.Busybox}}), true
	endpoint := "--docker-endpoint=" + engine.Endpoint()
	b.startDockshim(endpoint)

	for _, size := range []struct {
		prefix string
		pods   int
	}{{fakeSmall, *pods}, {fakeLarge, *pods * fakeFactor}} {
		began := time.Now()
		added := b.newPods(size.pods - len(b.standing))
		testnode.Must(b, forAll(added, 8, b.startPod))
		var owners []*pod // of the exited containers, in turn
		for i := range fakeExited(size.pods) - b.exited {
			owners = append(owners, added[i%len(added)])
		}
		var jobs atomic.Int64
		testnode.Must(b, forAll(owners, 8, func(p *pod) error {
			id, err := b.runContainer(p, fmt.Sprint("job", jobs.Add(1)), "true")
			return errors.Join(err, engine.Exit(id, 0))
		}))
		b.standing, b.exited = slices.Concat(b.standing, added), fakeExited(size.pods)
		testnode.Eventually(b, b.listsAll)
		log.Printf("%s: %d pods stand after %.0f s", b.run, size.pods, time.Since(began).Seconds())
		time.Sleep(2 * time.Second)
		b.costs(size.prefix, endpoint)
	}
	b.baseline(fakeLarge, endpoint)
	b.profile()
}

// keepCgroup gives each container that will keep running the cgroup that runc would, with some CPU time in it.
func keepCgroup(c dockertest.Container) {
	if !c.Running() || !slices.Equal(slices.Concat(c.Config.Entrypoint, c.Config.Cmd), idle) {
		return
	}
	roots := []string{"/sys/fs/cgroup/cpuacct", "/sys/fs/cgroup/memory"}
	if cgroupV2() {
		roots = []string{"/sys/fs/cgroup"}
	}
	for _, root := range roots {
		dir := filepath.Join(root, c.HostConfig.CgroupParent, c.ID)
		err := os.MkdirAll(dir, 0o755)
		for i := len(root); i < len(dir) && cgroupV2(); i++ {
			if dir[i] == '/' {
				err = errors.Join(err, os.WriteFile(dir[:i]+"/cgroup.subtree_control", []byte("+memory"), 0))
			}
		}
		if err = errors.Join(err, os.WriteFile(dir+"/cgroup.procs", []byte(strconv.Itoa(c.PID)), 0)); err != nil {
			log.Fatal(err)
		}
	}
	// Waking the sleeper charges its new cgroup. So brief a run may be counted as no time, hence several.
	for range 3 {
		if err := errors.Join(syscall.Kill(c.PID, syscall.SIGSTOP), syscall.Kill(c.PID, syscall.SIGCONT)); err != nil {
			log.Fatal(err)
		}
		time.Sleep(time.Millisecond)
	}
}
