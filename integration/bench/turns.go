package main

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The runtimes differ by less than a machine drifts in a few minutes. So all their nodes are up at once, and
// take turns: each gets one byte when its turn comes, and sends one back when it is done.

func batonSocket(r run) string { return filepath.Join(*outDir, r.String()+".sock") }

// player is a run, as the process that gives the turns sees it.
type player struct {
	run   run
	conn  net.Conn // Nil if the run ended before it asked for a turn.
	ended chan error
}

// join starts a run's node, and waits until it asks for its first turn.
func join(r run, cmd *exec.Cmd) (*player, error) {
	_ = os.Remove(batonSocket(r)) // An interrupted run's.
	listener, err := net.Listen("unix", batonSocket(r))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &player{run: r, ended: make(chan error, 1)}
	go func() {
		p.ended <- cmd.Wait()
		_ = listener.Close()
	}()
	p.conn, _ = listener.Accept()
	return p, nil
}

// giveTurns goes round until each run has ended, and returns those that failed.
func giveTurns(players []*player) (failed []run) {
	for len(players) > 0 {
		p := players[0]
		players = players[1:]
		if p.conn != nil && pass(p.conn) == nil {
			players = append(players, p)
		} else if <-p.ended != nil { // The removal of its node must not fall into another's turn.
			failed = append(failed, p.run)
		}
	}
	return failed
}

// pass hands the baton over, and waits for it to come back.
func pass(conn net.Conn) error {
	baton := []byte{0}
	if _, err := conn.Write(baton); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, baton)
	return err
}

func (b *bench) awaitFirstTurn() {
	var err error
	b.baton, err = net.Dial("unix", batonSocket(b.run))
	testnode.Must(b, err)
	_, err = io.ReadFull(b.baton, []byte{0})
	testnode.Must(b, err)
}

// endTurn returns when this run's next turn begins. Each run calls it equally often, so they keep in step.
func (b *bench) endTurn() {
	// As shipped, containerd would keep a core busy during the others' turns.
	frozen := b.run.runtime == containerd
	if frozen {
		b.daemon.Signal(b, syscall.SIGSTOP)
	}
	if err := pass(b.baton); err != nil {
		b.Fatalf("wait for the next turn: %v", err)
	}
	if frozen {
		b.daemon.Signal(b, syscall.SIGCONT)
		// Its collector runs at once, and then each second. A pod's start may come at any point of that cycle.
		time.Sleep(rand.N(time.Second))
	}
	time.Sleep(pause)
}
