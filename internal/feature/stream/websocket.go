package stream

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	"golang.org/x/net/websocket"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	utilexec "k8s.io/utils/exec"
)

// Today's clients speak only these over WebSocket. In a cluster they are
// translated to SPDY on the way; crictl connects to us directly.
const (
	protocolV5     = "v5.channel.k8s.io" // v4, with a message that closes stdin
	protocolTunnel = "SPDY/3.1+" + portforward.ProtocolV1Name
)

// The channels of protocolV5.
const (
	stdinChannel = iota
	stdoutChannel
	stderrChannel
	statusChannel
	resizeChannel
)

// serveV5 serves an exec or attach.
func serveV5(w http.ResponseWriter, r *http.Request, e executor) {
	only := func(wanted bool, kind wsstream.ChannelType) wsstream.ChannelType {
		if wanted {
			return kind
		}
		return wsstream.IgnoreChannel
	}
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{protocolV5: {Binary: true, Channels: []wsstream.ChannelType{
		stdinChannel:  only(e.want.Stdin, wsstream.ReadChannel),
		stdoutChannel: only(e.want.Stdout, wsstream.WriteChannel),
		stderrChannel: only(e.want.Stderr, wsstream.WriteChannel),
		statusChannel: wsstream.WriteChannel,
		resizeChannel: only(e.want.TTY, wsstream.ReadChannel),
	}}})
	conn.SetIdleTimeout(idleTimeout)
	_, channels, err := conn.Open(w, r)
	if err != nil {
		return // the handshake has answered
	}
	defer conn.Close()

	sizes := make(chan remotecommand.TerminalSize)
	go func() {
		defer close(sizes)
		var size remotecommand.TerminalSize
		for decoder := json.NewDecoder(channels[resizeChannel]); decoder.Decode(&size) == nil; {
			select {
			case sizes <- size:
			case <-e.client.present.Done():
			}
		}
		_, _ = io.Copy(io.Discard, channels[resizeChannel])
	}()
	err = e.execute(stdio{in: channels[stdinChannel], out: channels[stdoutChannel], err: channels[stderrChannel], resize: sizes})
	_ = json.NewEncoder(channels[statusChannel]).Encode(statusOf(err)) // fails if the client has gone
}

// status is the part of a Kubernetes Status that ends a session.
type status struct {
	Status  string `json:"status"`
	Message string `json:"message,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Details struct {
		Causes []statusCause `json:"causes"`
	} `json:"details,omitzero"`
}

type statusCause struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func statusOf(err error) status {
	if err == nil {
		return status{Status: "Success"}
	}
	s := status{Status: "Failure", Message: err.Error(), Reason: "InternalError"}
	if exit, ok := errors.AsType[utilexec.CodeExitError](err); ok {
		s.Reason = remotecommand.NonZeroExitCodeReason
		s.Details.Causes = []statusCause{{Reason: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(exit.Code)}}
	}
	return s
}

// serveTunnel accepts a WebSocket that carries SPDY, and shows it to serveSPDY
// as the connection of an ordinary upgrade request.
func serveTunnel(w http.ResponseWriter, r *http.Request, serveSPDY http.HandlerFunc) {
	websocket.Server{
		Handshake: func(config *websocket.Config, _ *http.Request) error {
			config.Protocol = []string{protocolTunnel}
			return nil
		},
		Handler: func(ws *websocket.Conn) {
			ws.PayloadType = websocket.BinaryFrame
			upgrade := r.Clone(r.Context())
			upgrade.Header = http.Header{
				httpstream.HeaderConnection:      {httpstream.HeaderUpgrade},
				httpstream.HeaderUpgrade:         {spdy.HeaderSpdy31},
				httpstream.HeaderProtocolVersion: {portforward.ProtocolV1Name},
			}
			serveSPDY(tunnel{ws}, upgrade)
		},
	}.ServeHTTP(w, r)
}

// A tunnel is the response to that request. The client expects no second
// handshake, so all but the connection is dropped.
type tunnel struct{ conn net.Conn }

func (tunnel) Header() http.Header         { return http.Header{} }
func (tunnel) WriteHeader(int)             {}
func (tunnel) Write(p []byte) (int, error) { return len(p), nil }

func (t tunnel) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return t.conn, bufio.NewReadWriter(bufio.NewReader(t.conn), bufio.NewWriter(t.conn)), nil
}
