//go:build linux

package monitor

import (
	"context"
	"errors"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/crilog"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	// outputLinger is the wait, after a container's exit, for a process outside it that holds its output open.
	outputLinger = 2 * time.Second
	// outputTimeout is how long a disk that hangs, or a client that is slow, may hold back the news of an exit.
	outputTimeout = 10 * time.Second
	// stallTimeout is how long an attached caller may hold up a container. dockshim gives up on its own clients sooner.
	stallTimeout = 20 * time.Second
)

// streams is the stdio of one run of a container.
type streams struct {
	stdio    stdio
	log      *crilog.Log
	pumps    *pumps
	attached table[*attachment]
}

// attachment is a caller that gets all of the output, at its own pace.
type attachment struct {
	peer   stdio
	detach context.CancelCauseFunc
}

// startStreams takes over a container's stdio and its log. The paths are Docker's.
func (m *monitor) startStreams(folder oci.Folder, own stdio, log *crilog.Log, dockerOut, dockerErr string) *streams {
	s := &streams{stdio: own, log: log}
	s.pumps = startPumps(own,
		&output{s, crilog.Stdout, log.Writer(crilog.Stdout), openDockerCopy(dockerOut, folder.Exists), m.trim},
		&output{s, crilog.Stderr, log.Writer(crilog.Stderr), openDockerCopy(dockerErr, folder.Exists), m.trim})
	m.streams.replace(folder.ID(), s)
	go func() {
		<-s.pumps.delivered
		for log.Behind() && folder.Exists() { // The disk may get room until the container is removed.
			time.Sleep(time.Second)
		}
		log.Close()
		m.streams.remove(folder.ID(), s)
	}()
	return s
}

// finish follows the container's exit, and returns when the log has all that its disk will take.
func (s *streams) finish() {
	s.pumps.finish(outputLinger)
	select {
	case <-s.pumps.delivered:
	case <-time.After(outputTimeout):
		for _, a := range s.attached.all() {
			a.detach(errStalled)
		}
		select {
		case <-s.pumps.delivered:
		case <-time.After(outputLinger):
		}
	}
	_ = s.stdio.in.Close()
}

var (
	errStalled  = status.Error(codes.DeadlineExceeded, "the client stopped reading, so the rest of the output was discarded")
	errDetached = errors.New("the caller's input has ended")
)

// attach returns when the output has ended, or the caller is detached.
func (s *streams) attach(ctx context.Context, r *control.AttachRequest) error {
	peer, err := openPeer(r.GetStdio().GetStdin(), r.GetStdio().GetStdout(), r.GetStdio().GetStderr())
	if err != nil {
		return err
	}
	defer closeAll(peer.out, peer.err)
	ctx, detach := context.WithCancelCause(ctx)
	defer detach(nil)
	a, id := &attachment{peer, detach}, r.GetStdio().String()
	s.attached.replace(id, a)
	defer s.attached.remove(id, a)

	if peer.in != nil {
		go func() { // It outlives the call, since the last of the input may still be on its way.
			defer peer.in.Close()
			s.stdio.feed(peer.in)
			if r.GetCloseStdin() {
				s.stdio.closeInput()
			} else {
				detach(errDetached)
			}
		}()
	}
	select {
	case <-s.pumps.delivered:
	case <-ctx.Done():
	}
	if err := context.Cause(ctx); !errors.Is(err, errDetached) {
		return err
	}
	return nil
}

// output is where one of a container's streams goes. The log comes first, and none of them can fail another.
type output struct {
	streams *streams
	name    crilog.Stream
	log     *crilog.Writer
	docker  *dockerCopy
	trim    *time.Timer
}

func (o *output) Write(chunk []byte) (int, error) {
	_, _ = o.log.Write(chunk)
	o.docker.offer(chunk)
	for _, a := range o.streams.attached.all() {
		to := a.peer.out
		if o.name == crilog.Stderr {
			to = a.peer.err
		}
		_ = to.SetWriteDeadline(time.Now().Add(stallTimeout))
		if _, err := to.Write(chunk); errors.Is(err, os.ErrDeadlineExceeded) {
			a.detach(errStalled)
		}
	}
	if len(chunk) > 16<<10 { // It has come in a burst, whose buffers are worth giving back.
		o.trim.Reset(quietTime)
	}
	return len(chunk), nil
}

func (o *output) Close() error {
	o.docker.close()
	return o.log.Close()
}
