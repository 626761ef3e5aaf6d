//go:build integration

package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A transport makes crictl commands that stream over one protocol.
type transport string

func overEachTransport(t *testing.T, test func(*testing.T, transport)) {
	t.Parallel()
	for _, name := range []transport{"spdy", "websocket"} {
		t.Run(string(name), func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}

func (tr transport) crictl(t *testing.T, verb string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testnode.Timeout)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, "crictl", append([]string{verb, "--transport", string(tr)}, args...)...)
}

// startReading starts cmd, and returns its stdout to be read at the test's pace.
func startReading(t *testing.T, cmd *exec.Cmd) (stdout io.Reader, stderr *bytes.Buffer) {
	stdout, err := cmd.StdoutPipe()
	testnode.Must(t, err)
	stderr = new(bytes.Buffer)
	cmd.Stderr = stderr
	testnode.Must(t, cmd.Start())
	return stdout, stderr
}

func httpGet(t *testing.T, url string) string {
	t.Helper()
	response, err := (&http.Client{Timeout: testnode.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	testnode.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testnode.Must(t, err)
	return string(body)
}

// liveCommands lists the container's processes, but for zombies.
func liveCommands(t *testing.T, c *testnode.Container) string {
	return testnode.Docker(t, "top", c.ID, "-o", "pid,args")
}

func awaitNoCommand(t *testing.T, c *testnode.Container, text string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		if live := liveCommands(t, c); strings.Contains(live, text) {
			return fmt.Errorf("%q still runs:\n%s", text, live)
		}
		return nil
	})
}

func TestExecStreams(t *testing.T) {
	overEachTransport(t, func(t *testing.T, tr transport) {
		c := node.NewPod(t).Run(t, "app", testnode.Idle)

		input := make([]byte, 5<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(input)
		cmd := tr.crictl(t, "exec", "-i", c.ID, "sh", "-c", "sha256sum; echo after stdin >&2; exit 42")
		cmd.Stdin = bytes.NewReader(input)
		stdout, stderr := startReading(t, cmd)
		got, _ := io.ReadAll(stdout)
		if cmd.Wait() == nil || string(got) != fmt.Sprintf("%x  -\n", sha256.Sum256(input)) ||
			!strings.HasPrefix(stderr.String(), "after stdin\n") || !strings.Contains(stderr.String(), "exit code 42") {
			t.Errorf("after the end of stdin: stdout %q, stderr %q", got, stderr)
		}

		cmd = tr.crictl(t, "exec", "-i", c.ID, "echo", "ignored it")
		cmd.Stdin = bytes.NewReader(input)
		if got, err := testnode.Output(cmd); got != "ignored it" || err != nil {
			t.Errorf("a command that doesn't read its stdin: %q, %v", got, err)
		}
	})
}

func TestTerminalsAreResized(t *testing.T) {
	const script = `while sleep 0.1; do stty size </dev/tty; done & read line; kill $!; echo "got $(echo $line | od -An -tx1)"`
	overEachTransport(t, func(t *testing.T, tr transport) {
		config := testnode.ContainerConfig("app", script)
		config.Tty, config.Stdin = true, true
		c := node.NewPod(t).Start(t, config)

		abandoned := tr.crictl(t, "exec", "-it", c.ID, "sh", "-c", "echo here; sleep 4321")
		testnode.StartInTerminal(t, abandoned).Await(t, "here")
		testnode.Must(t, abandoned.Process.Kill())
		_ = abandoned.Wait()
		awaitNoCommand(t, c, "sleep 4321")

		for _, cmd := range []*exec.Cmd{tr.crictl(t, "exec", "-it", c.ID, "sh", "-c", script), tr.crictl(t, "attach", "-it", c.ID)} {
			term := testnode.StartInTerminal(t, cmd)
			term.Await(t, "24 80")
			term.Resize(t, 50, 132)
			term.Await(t, "50 132")
			_, err := term.WriteString("\x10\x16\x11\r") // Docker's detach keys; ctrl-v quotes ctrl-q
			testnode.Must(t, err)
			term.Await(t, "got  10 11 0a")
			testnode.Must(t, cmd.Wait())
		}
	})
}

func TestAttachClosesStdinOnlyOnceIfAsked(t *testing.T) {
	overEachTransport(t, func(t *testing.T, tr transport) {
		pod := node.NewPod(t)
		attach := func(c *testnode.Container, input string) string {
			cmd := tr.crictl(t, "attach", "-i", c.ID)
			cmd.Stdin = strings.NewReader(input)
			output, err := testnode.Output(cmd)
			testnode.Must(t, err)
			return output
		}
		config := testnode.ContainerConfig("once", "cat; echo closed; exit 3")
		config.Stdin, config.StdinOnce = true, true
		c := pod.Start(t, config)
		wantSameText(t, "the output", attach(c, "hello\n"), "hello\nclosed")
		if code := c.Wait(t).ExitCode; code != 3 {
			t.Errorf("exit code %d, want 3", code)
		}
		_, err := node.Runtime.Attach(t.Context(), &runtimeapi.AttachRequest{ContainerId: c.ID, Stdout: true})
		testnode.WantCode(t, err, codes.FailedPrecondition)

		config = testnode.ContainerConfig("many", "cat; echo closed")
		config.Stdin = true
		c = pod.Start(t, config)
		for _, line := range []string{"one\n", "two\n"} {
			attach(c, line)
			awaitLogged(t, c, line)
		}
		stdout, _ := loggedOutput(t, c.LogPath)
		wantSameText(t, "the log", stdout, "one\ntwo\n")
	})
}

func TestSlowReaderGetsAllOutput(t *testing.T) {
	const size = 200_000_000
	overEachTransport(t, func(t *testing.T, tr transport) {
		c := node.NewPod(t).Run(t, "app", testnode.Idle)
		cmd := tr.crictl(t, "exec", c.ID, "sh", "-c", "dd if=/dev/zero bs=1000000 count=200 2>/dev/null; printf end")
		stdout, stderr := startReading(t, cmd)
		var total int64
		for err := error(nil); err == nil && total < size; time.Sleep(10 * time.Millisecond) {
			var n int64
			n, err = io.CopyN(io.Discard, stdout, 200_000)
			total += n
		}
		end, _ := io.ReadAll(stdout)
		if err := cmd.Wait(); err != nil || total != size || string(end) != "end" {
			t.Errorf("got %d bytes and then %q; %v: %s", total, end, err, stderr)
		}
	})
}

// The command exits with every buffer full. The reader then pauses for longer than Docker waits for
// that output, and than the client waits between pings.
func TestOutputThatIsUnreadAtExitIsKept(t *testing.T) {
	overEachTransport(t, func(t *testing.T, tr transport) {
		c := node.NewPod(t).Run(t, "app", testnode.Idle)
		written := "/proc/" + c.PID(t) + "/root/written"
		cmd := tr.crictl(t, "exec", c.ID, "sh", "-c",
			`dd if=/dev/zero bs=4096 & sleep 2; kill -STOP $!; until grep -q stopped /proc/$!/status; do :; done; grep wchar /proc/$!/io >/written; kill -9 $!`)
		stdout, _ := startReading(t, cmd)
		testnode.Eventually(t, func() error { return exec.Command("test", "-s", written).Run() })
		time.Sleep(6 * time.Second)
		total, err := io.Copy(io.Discard, stdout)
		testnode.Must(t, errors.Join(err, cmd.Wait()))
		testnode.Equal(t, "the bytes read", fmt.Sprintln("wchar:", total), testnode.ReadFile(t, written))
	})
}

func TestStalledClientsWedgeNothing(t *testing.T) {
	const flood = "dd if=/dev/zero bs=1000000 count=60 2>/dev/null"
	overEachTransport(t, func(t *testing.T, tr transport) {
		pod := node.NewPod(t)
		execd, attached := pod.Run(t, "execd", testnode.Idle), pod.Run(t, "attached", "until [ -e /go ]; do echo; sleep 0.1; done; "+flood+"; echo last words")
		var finish []func()
		for _, cmd := range []*exec.Cmd{tr.crictl(t, "exec", execd.ID, "sh", "-c", flood+"; touch /done"), tr.crictl(t, "attach", attached.ID)} {
			stdout, stderr := startReading(t, cmd)
			_, err := stdout.Read(make([]byte, 1))
			testnode.Must(t, err)
			// A monitor gives an exec pipes of its own, so that its client holds up nothing else.
			isCutOff := testnode.UsesPlain() || slices.Contains(cmd.Args, "attach")
			finish = append(finish, func() {
				_, _ = io.Copy(io.Discard, stdout)
				if err := cmd.Wait(); (err != nil) != isCutOff || strings.Contains(stderr.String(), "stopped reading") != isCutOff {
					t.Errorf("%v ended with %v: %s", cmd.Args[:2], err, stderr)
				}
			})
		}
		giveCue(t, attached, "go")

		execd.Exec(t, "true")
		awaitDone := func() {
			testnode.Eventually(t, func() error {
				_, err := execd.TryExec(t, "test -e /done")
				return err
			})
		}
		if testnode.UsesPlain() {
			awaitDone()
		}
		attached.Wait(t)
		awaitLogged(t, attached, "last words")
		for _, f := range finish {
			f()
		}
		awaitDone()
	})
}

// forward starts crictl's port-forward, and returns its local address.
func (tr transport) forward(t *testing.T, pod *testnode.Pod, port int) string {
	cmd := tr.crictl(t, "port-forward", pod.ID, fmt.Sprint(":", port))
	stdout, stderr := startReading(t, cmd)
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)
	if address == "" {
		t.Fatalf("crictl printed %q, %v: %s", line, cmd.Wait(), stderr)
	}
	go func() {
		_, _ = io.Copy(io.Discard, stdout)
		_ = cmd.Wait()
	}()
	return address
}

func TestPortForward(t *testing.T) {
	overEachTransport(t, func(t *testing.T, tr transport) {
		pod := node.NewPod(t)
		c := pod.Run(t, "app", `mkdir /4 /6; echo four >/4/index.html; echo six >/6/index.html
			httpd -p 127.0.0.1:8004 -h /4; httpd -p '[::1]:8006' -h /6
			nc -ll -p 8007 -e sh -c 'wc -c; sleep 2; echo late' & nc -ll -p 8008 -e yes endless &
			until [ $(netstat -ltn | grep -c :800) = 4 ]; do sleep 0.05; done; echo listening; `+testnode.Idle)
		awaitLogged(t, c, "listening")
		wantSameText(t, "the IPv4 page", httpGet(t, "http://"+tr.forward(t, pod, 8004)), "four\n")
		wantSameText(t, "the IPv6 page", httpGet(t, "http://"+tr.forward(t, pod, 8006)), "six\n")

		dial := func(t *testing.T, port int) *net.TCPConn {
			conn, err := net.Dial("tcp", tr.forward(t, pod, port))
			testnode.Must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			testnode.Must(t, conn.SetDeadline(time.Now().Add(testnode.Timeout)))
			return conn.(*net.TCPConn)
		}
		conn := dial(t, 8007)
		_, err := conn.Write(make([]byte, 3_000_000))
		testnode.Must(t, errors.Join(err, conn.CloseWrite()))
		reply, _ := io.ReadAll(conn)
		wantSameText(t, "the reply after a half-close", string(reply), "3000000\nlate\n")

		t.Run("the client disconnects", func(t *testing.T) {
			_, err := io.CopyN(io.Discard, dial(t, 8008), 1000)
			testnode.Must(t, err)
		})
		testnode.Eventually(t, func() error {
			if live := liveCommands(t, c); regexp.MustCompile(`(?m)^\d+ +yes`).MatchString(live) {
				return fmt.Errorf("an abandoned download goes on:\n%s", live)
			}
			return nil
		})

		if reply, err := io.ReadAll(dial(t, 8009)); len(reply) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a port with no listener: %q, %v", reply, err)
		}

		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testnode.Must(t, err)
		defer listener.Close()
		go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()
		config := testnode.PodConfig(t)
		config.Hostname, config.Linux.SecurityContext.NamespaceOptions.Network = "", runtimeapi.NamespaceMode_NODE
		address := tr.forward(t, node.RunPod(t, config), listener.Addr().(*net.TCPAddr).Port)
		wantSameText(t, "the page on the host network", httpGet(t, "http://"+address), "404 page not found\n")
	})
}

func TestStreamingAddress(t *testing.T) {
	pod := node.NewPod(t)
	c := pod.Run(t, "app", testnode.Idle)
	check := func(want string) {
		execd, err := node.Runtime.Exec(t.Context(), &runtimeapi.ExecRequest{ContainerId: c.ID, Cmd: []string{"true"}, Stdout: true})
		testnode.Must(t, err)
		attached, err := node.Runtime.Attach(t.Context(), &runtimeapi.AttachRequest{ContainerId: c.ID, Stdout: true})
		testnode.Must(t, err)
		forwarded, err := node.Runtime.PortForward(t.Context(), &runtimeapi.PortForwardRequest{PodSandboxId: pod.ID})
		testnode.Must(t, err)
		for _, url := range []string{execd.Url, attached.Url, forwarded.Url} {
			if !strings.HasPrefix(url, "http://"+want) {
				t.Errorf("the URL is %s, want one at %s", url, want)
			}
		}
		for line := range strings.Lines(testnode.Command(t, "ss", "-Hltnp")) {
			if strings.Contains(line, fmt.Sprintf("pid=%d,", node.Shim.PID())) && !strings.Contains(line, " "+want) {
				t.Errorf("dockshim also listens elsewhere: %s", line)
			}
		}
		wantSameText(t, "an exec's output", testnode.Crictl(t, "exec", c.ID, "echo", "hello"), "hello")
	}
	check("127.0.0.1:")
	node.Shim.Use(t, "--streaming-bind-addr="+testnode.Address+":10010")
	check(testnode.Address + ":10010")
}

func TestExecSyncTimeOutKillsItsOwnProcessesAndNoOthers(t *testing.T) {
	t.Parallel()
	c := node.NewPod(t).Run(t, "app", "sleep 7001 & "+testnode.Idle)
	c.Exec(t, "sleep 7002 >/dev/null 2>&1 &")
	bystander := transport("spdy").crictl(t, "exec", c.ID, "sh", "-c", "echo; sleep 7003")
	stdout, _ := startReading(t, bystander)
	_, err := stdout.Read(make([]byte, 1))
	testnode.Must(t, err)

	var group sync.WaitGroup
	timeOut := func(seconds int64, args ...string) {
		group.Go(func() {
			_, err := node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: c.ID, Cmd: args, Timeout: seconds})
			testnode.WantCode(t, err, codes.DeadlineExceeded, "timed out")
		})
	}
	timeOut(4, "sh", "-c", "sleep 1000 & set -m; sleep 1000 & (setsid sleep 1000 &); (env -i sleep 1000 &); setsid env -i sleep 1000; true")
	timeOut(4, "env", "-i", "/bin/sh", "-c", "trap '' TERM; sleep 1000; true")
	timeOut(4, "sh", "-c", "while sleep 0.05; do sleep 1000 & done")
	group.Wait()
	for range 20 {
		timeOut(1, "sh", "-c", "sleep 1000; true")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err = node.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: c.ID, Cmd: []string{"sleep", "1000"}})
	testnode.WantCode(t, err, codes.DeadlineExceeded)
	group.Wait()

	c.Exec(t, "true") // by now Docker has started them all
	awaitNoCommand(t, c, "sleep 1000")
	live := liveCommands(t, c)
	for _, spared := range []string{"7001", "7002", "7003"} {
		if !regexp.MustCompile(`(?m)^\d+ +sleep ` + spared).MatchString(live) {
			t.Errorf("sleep %s was killed:\n%s", spared, live)
		}
	}
}

func TestExecSyncReplyFitsTheKubelet(t *testing.T) {
	t.Parallel()
	c := node.NewPod(t).Run(t, "app", testnode.Idle)
	run := func(args ...string) *runtimeapi.ExecSyncResponse {
		reply, err := node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: c.ID, Cmd: args}, grpc.MaxCallRecvMsgSize(16<<20))
		testnode.Must(t, err)
		return reply
	}
	reply := run("sh", "-c", "dd if=/dev/zero bs=1M count=20 >&2 & dd if=/dev/zero bs=1M count=20; wait; exit 5")
	if size := len(reply.Stdout) + len(reply.Stderr); size < 15<<20 || reply.ExitCode != 5 {
		t.Errorf("%d bytes and exit code %d, want nearly 16 MiB and 5", size, reply.ExitCode)
	}
	reply = run("sh", "-c", `printf 'out\377'; echo err >&2`)
	if string(reply.Stdout) != "out\xff" || string(reply.Stderr) != "err\n" || reply.ExitCode != 0 {
		t.Errorf("got %v", reply)
	}
	reply = run("no-such-command")
	if reply.ExitCode < 126 || len(reply.Stdout) > 0 || !bytes.Contains(reply.Stderr, []byte("no-such-command")) {
		t.Errorf("a missing command: %v", reply)
	}
}
