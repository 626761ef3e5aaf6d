package main

import (
	"fmt"
	"log"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// bench is one run, inside its node.
type bench struct {
	testnode.T
	driver
	run     run
	node    *testnode.Node
	daemon  *testnode.Process // the one that serves CRI
	figures figures
	baton   net.Conn

	standing []*pod
	exited   int // how many exited containers the standing pods have
}

// A section measures some figures. They run in this order, on the same standing pods.
type section struct {
	name    string
	measure func(*bench)
	only    string // the one runtime that it applies to, if not all
}

// emptySections run before there are standing pods.
var emptySections = []section{
	{"extras", (*bench).extras, ""},
	{"empty", func(b *bench) { b.lifecycle(onEmptyNode) }, ""},
	{"logs", (*bench).logs, ""},
	{"memory", (*bench).memory, ""},
}

var sections = []section{
	{"reads", (*bench).reads, ""},
	{"rest", (*bench).rest, ""},
	{"lifecycle", func(b *bench) { b.lifecycle("") }, ""},
	{"metrics", (*bench).metrics, dockshim},
	{"restart", func(b *bench) { b.restart("") }, dockshim},
	{"baseline", func(b *bench) { b.baseline("") }, dockshim},
	{"requests", (*bench).requests, dockshim},
	{"scale", (*bench).scale, dockshim},
}

func sectionNames() (names []string) {
	for _, s := range slices.Concat(emptySections, sections) {
		names = append(names, s.name)
	}
	return names
}

const pprofAddress = "127.0.0.1:6060"

func newBench(t testnode.T, node *testnode.Node, r run) *bench {
	saved, err := loadFigures(r)
	testnode.Must(t, err)
	return &bench{T: t, run: r, node: node, figures: saved, driver: driver{CRI: node.CRI, ctx: t.Context()}}
}

func measure(t testnode.T, node *testnode.Node, r run) {
	b := newBench(t, node, r)
	b.saveValue(podCount, float64(*pods), "")
	b.awaitFirstTurn()
	switch r.runtime {
	case fake:
		b.fakeScale()
		return
	case dockshim, paused:
		b.startDockshim()
	case containerd, tuned:
		b.startContainerd()
	case crio:
		b.startCRIO()
	case criDockerd:
		b.startCRIDockerd()
	}
	b.Pull(b, testnode.Pause)
	b.image = b.Pull(b, testnode.Busybox)
	b.endTurn()
	b.measureChosen(emptySections)
	if *profiled > 0 || slices.ContainsFunc(sections, func(s section) bool { return chosen(*parts, s.name) }) {
		b.grow(*pods)
		b.endTurn()
	}
	b.measureChosen(sections)
	b.profile()
}

func (b *bench) measureChosen(among []section) {
	for _, s := range among {
		if chosen(*parts, s.name) && (s.only == "" || s.only == b.run.runtime) {
			s.measure(b)
		}
		if s.only == "" { // After the last of these, a run keeps its turn until it ends.
			b.endTurn()
		}
	}
}

func (b *bench) dockshimFlags(more ...string) []string {
	if *profiled > 0 {
		more = append(more, "--pprof-bind-addr="+pprofAddress)
	}
	if b.run.runtime != dockshim {
		more = append(more, "--pod-holder=pause")
	}
	return more
}

func (b *bench) startDockshim(flags ...string) {
	b.node.Shim.Restart(b, b.dockshimFlags(flags...)...)
	b.daemon = b.node.Shim.Process
}

// grow adds pods, each with one running and one exited container, until n stand.
func (b *bench) grow(n int) {
	began := time.Now()
	added := b.newPods(n - len(b.standing))
	testnode.Must(b, forAll(added, 2*runtime.NumCPU(), func(p *pod) error {
		if err := b.startPod(p); err != nil {
			return err
		}
		_, err := b.runContainer(p, "setup", "true")
		return err
	}))
	b.standing, b.exited = slices.Concat(b.standing, added), b.exited+len(added)
	testnode.Eventually(b, b.listsAll)
	log.Printf("%s: %d pods stand after %.0f s", b.run, n, time.Since(began).Seconds())
	time.Sleep(2 * time.Second) // for what the last exits leave to do
}

// listsAll is a relist that checks its answer.
func (b *bench) listsAll() error {
	running, exited, err := b.relist()
	if err == nil && (running != len(b.standing) || exited != b.exited) {
		err = fmt.Errorf("%d containers are running and %d exited, want %d and %d", running, exited, len(b.standing), b.exited)
	}
	return err
}
