//go:build integration

package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// loggedOutput rebuilds a container's two streams from its CRI log files, the rotated ones first.
func loggedOutput(t *testing.T, path string) (stdout, stderr string) {
	t.Helper()
	files, _ := filepath.Glob(path + ".*")
	streams := map[string]*strings.Builder{"stdout": {}, "stderr": {}}
	for _, file := range append(files, path) {
		for record := range strings.Lines(testnode.ReadFile(t, file)) {
			fields := strings.SplitN(record, " ", 4)
			if _, err := time.Parse(time.RFC3339Nano, fields[0]); err != nil || len(fields) != 4 || streams[fields[1]] == nil || !strings.HasSuffix(record, "\n") {
				t.Fatalf("%s holds a malformed record: %.100q", file, record)
			}
			if fields[2] == "P" {
				fields[3] = strings.TrimSuffix(fields[3], "\n")
			}
			streams[fields[1]].WriteString(fields[3])
		}
	}
	return streams["stdout"].String(), streams["stderr"].String()
}

func wantSameText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		t.Errorf("%s has %d bytes, want %d; from byte %d:\n got %.80q\nwant %.80q", what, len(got), len(want), i, got[i:], want[i:])
	}
}

func awaitLogged(t *testing.T, c *testnode.Container, text string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		if !strings.Contains(testnode.ReadFile(t, c.LogPath), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

// paddedLines is a script that prints the numbers from to to, in lines of 100 bytes.
func paddedLines(from, to string) string {
	return fmt.Sprintf(`awk "BEGIN { for (i = %s; i <= %s; i++) printf \"%%99d\\n\", i }"`, from, to)
}

func wantPaddedLines(n int) string {
	var lines strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintf(&lines, "%99d\n", i)
	}
	return lines.String()
}

// awaitCue is a script that waits until the test has made the named file in the container.
func awaitCue(name string) string { return "until [ -e /" + name + " ]; do sleep 0.05; done; " }

func giveCue(t *testing.T, c *testnode.Container, name string) {
	t.Helper()
	testnode.WriteFile(t, "/proc/"+c.PID(t)+"/root/"+name, "")
}

// rotateLog does as the kubelet does.
func rotateLog(t *testing.T, c *testnode.Container) error {
	rotated := fmt.Sprint(c.LogPath, ".", time.Now().UnixNano())
	testnode.Must(t, os.Rename(c.LogPath, rotated))
	_, err := node.Runtime.ReopenContainerLog(t.Context(), &runtimeapi.ReopenContainerLogRequest{ContainerId: c.ID})
	if err != nil {
		testnode.Must(t, os.Rename(rotated, c.LogPath))
	}
	return err
}

func dockerLogFiles(t *testing.T, c *testnode.Container) []string {
	dir := filepath.Join(testnode.Docker(t, "info", "-f", "{{.DockerRootDir}}"), "containers", c.ID)
	local, _ := filepath.Glob(dir + "/local-logs/*")
	json, _ := filepath.Glob(dir + "/*-json.log*")
	return append(local, json...)
}

func TestLogsAreByteExactAndCompleteAtExit(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 300_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	want := strings.Repeat("a", 16<<10) + "\n" + strings.Repeat("€", 40_000) + "\n\n\r\n\x00\xff\xfe\n" + string(noise) + "no newline"
	file := filepath.Join(t.TempDir(), "output")
	testnode.WriteFile(t, file, want)

	pod := node.NewPod(t)
	config := testnode.ContainerConfig("exact", "cat /output >&2 & cat /output; wait")
	config.Mounts = []*runtimeapi.Mount{{HostPath: file, ContainerPath: "/output"}}
	c := pod.Start(t, config)
	if info, err := os.Lstat(c.LogPath); err != nil || !info.Mode().IsRegular() {
		t.Fatalf("when StartContainer returned, the log was no plain file: %v", err)
	}
	c.Wait(t)
	stdout, stderr := loggedOutput(t, c.LogPath)
	wantSameText(t, "stdout", stdout, want)
	wantSameText(t, "stderr", stderr, want)

	config = testnode.ContainerConfig("tty", `echo out; echo err >&2; printf end`)
	config.Tty = true
	c = pod.Start(t, config)
	c.Wait(t)
	stdout, _ = loggedOutput(t, c.LogPath)
	wantSameText(t, "a terminal's output", stdout, "out\r\nerr\r\nend")

	c = pod.Run(t, "burst", paddedLines("1", "100000"))
	c.Wait(t)
	stdout, _ = loggedOutput(t, c.LogPath)
	wantSameText(t, "a burst before the exit", stdout, wantPaddedLines(100_000))

	c.Remove(t)
	if _, err := os.Stat(c.LogPath); err != nil {
		t.Errorf("RemoveContainer took the log, which is the kubelet's: %v", err)
	}
}

func TestLogsAreFollowedThroughRotations(t *testing.T) {
	t.Parallel()
	c := node.NewPod(t).Run(t, "app", `for i in 1 2 3 4; do head -c 100000 /dev/zero | tr '\0' $i; echo; `+awaitCue("$i")+`done`)
	followed := filepath.Join(t.TempDir(), "followed")
	out, err := os.Create(followed)
	testnode.Must(t, err)
	defer out.Close()
	follow := exec.CommandContext(t.Context(), "crictl", "logs", "-f", c.ID)
	follow.Stdout = out
	testnode.Must(t, follow.Start())
	testnode.Eventually(t, func() error { // it misses a rotation that comes before its watch
		return exec.Command("grep", "-rqs", "^inotify wd", fmt.Sprintf("/proc/%d/fdinfo", follow.Process.Pid)).Run()
	})

	var want strings.Builder
	for _, digit := range []string{"1", "2", "3", "4"} {
		want.WriteString(strings.Repeat(digit, 100_000) + "\n")
		testnode.Eventually(t, func() error {
			if got := testnode.ReadFile(t, followed); got != want.String() {
				return fmt.Errorf("crictl has printed %d bytes, want %d", len(got), want.Len())
			}
			return nil
		})
		if digit != "4" {
			testnode.Must(t, rotateLog(t, c))
			wantSameText(t, "the new file", testnode.ReadFile(t, c.LogPath), "")
		}
		giveCue(t, c, digit)
	}
	testnode.Must(t, follow.Wait())

	c.Wait(t)
	testnode.Must(t, os.Remove(c.LogPath))
	_, err = node.Runtime.ReopenContainerLog(t.Context(), &runtimeapi.ReopenContainerLogRequest{ContainerId: c.ID})
	testnode.WantCode(t, err, codes.FailedPrecondition)
	if _, err := os.Stat(c.LogPath); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a refused ReopenContainerLog made a file: %v", err)
	}
}

func TestLogsSurviveRotationsOfBothKindsAndKills(t *testing.T) {
	for _, monitor := range []string{"--pod-monitor=true", "--pod-monitor=false"} {
		t.Run(monitor, func(t *testing.T) { testRotationsAndKills(t, monitor) })
	}
}

func testRotationsAndKills(t *testing.T, monitor string) {
	const bound, flag = 5 << 20, "--docker-log-size=5MiB"
	node.Shim.Use(t, flag, monitor)
	// The test paces the bursts of 1 MB, so that a slow machine cannot overrun Docker's copy.
	const rounds = 15
	c := node.NewPod(t).Run(t, "app", fmt.Sprintf("for r in $(seq %d); do %s for b in 0 1 2 3 4 5 6 7 8 9; do n=$(((r-1)*10000+b*1000)); %s; sleep 0.01; done; done",
		rounds, awaitCue("$r"), paddedLines("$n+1", "$n+1000")))
	root := "/proc/" + c.PID(t) + "/root/"

	random := rand.New(rand.NewPCG(1, 2))
	for round := 1; round <= rounds; round++ {
		testnode.WriteFile(t, root+strconv.Itoa(round), "")
		if round == rounds {
			node.Shim.Kill(t)
			testnode.Docker(t, "wait", c.ID) // the last burst and the exit go unseen
			node.Shim.Start(t, flag)
			break
		}
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		rotated := make(chan error)
		go func() { rotated <- rotateLog(t, c) }()
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		node.Shim.Kill(t)
		t.Logf("round %d: rotation: %v", round, <-rotated)
		node.Shim.Start(t, flag)
		testnode.Eventually(t, func() error {
			files, _ := filepath.Glob(c.LogPath + "*")
			return exec.Command("grep", append([]string{"-q", fmt.Sprintf(" %d$", round*10_000)}, files...)...).Run()
		})
	}
	c.Wait(t)
	stdout, _ := loggedOutput(t, c.LogPath)
	wantSameText(t, "the log", stdout, wantPaddedLines(rounds*10_000))

	var total int64
	for _, file := range dockerLogFiles(t, c) {
		info, err := os.Stat(file)
		testnode.Must(t, err)
		total += info.Size()
	}
	if total < bound/5 || total > 2*bound/5+1000 {
		t.Errorf("Docker's copy takes %d bytes, want one or two fifths of %d", total, bound)
	}
}

func TestLogsThatAreCopiedReportAnOverrun(t *testing.T) {
	flags := []string{"--pod-monitor=false", "--docker-log-size=1MiB", "--metrics-bind-addr=127.0.0.1:9199"}
	node.Shim.Use(t, flags...)
	c := node.NewPod(t).Run(t, "app", "echo first; "+awaitCue("go")+paddedLines("1", "30000"))
	awaitLogged(t, c, "first")
	node.Shim.Kill(t)
	giveCue(t, c, "go")
	testnode.Docker(t, "wait", c.ID)
	node.Shim.Start(t, flags...)
	c.Wait(t)

	stdout, _ := loggedOutput(t, c.LogPath)
	rest, ok := strings.CutPrefix(stdout, "first\n[dockshim: output was lost here, before it could be copied from Docker]\n")
	if !ok || len(rest) < 600_000 || !strings.HasSuffix(wantPaddedLines(30_000), rest) {
		t.Errorf("the log should hold the first line, a mark, and all that Docker kept; it has %d bytes: %.200q", len(stdout), stdout)
	}
	if log := node.Shim.Log(); !strings.Contains(log, "raise --docker-log-size") {
		t.Errorf("dockshim's log doesn't tell of the overrun:\n%s", log)
	}
	if metrics := httpGet(t, "http://127.0.0.1:9199/metrics"); !strings.Contains(metrics, "dockshim_log_gaps_total 1\n") {
		t.Error("the overrun was not counted")
	}
}

func TestLogsOnAFullDiskDelayNoExitAndAreFinishedLater(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	config.LogDirectory = t.TempDir()
	testnode.Must(t, syscall.Mount("tmpfs", config.LogDirectory, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { _ = syscall.Unmount(config.LogDirectory, syscall.MNT_DETACH) })
	pod := node.RunPod(t, config)

	c := pod.Run(t, "app", paddedLines("1", "10000"))
	c.Wait(t)
	if size := len(testnode.ReadFile(t, c.LogPath)); size > 256<<10 {
		t.Fatalf("the disk took %d bytes, so it was never full", size)
	}
	testnode.Must(t, syscall.Mount("", config.LogDirectory, "", syscall.MS_REMOUNT, "size=8m"))
	awaitLogged(t, c, " 10000\n")
	stdout, _ := loggedOutput(t, c.LogPath)
	wantSameText(t, "the log", stdout, wantPaddedLines(10_000))
	testnode.Eventually(t, func() error {
		return testnode.Is("dockshim's log names the file and the cause", strings.Contains(node.Shim.Log(), c.LogPath+": no space left on device"), true)
	})

	next := pod.Create(t, testnode.ContainerConfig("next", "echo hello"))
	testnode.Eventually(t, func() error { // busy until the finished log is closed
		return syscall.Mount("", config.LogDirectory, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, "")
	})
	if err := next.TryStart(t); err == nil || !strings.Contains(err.Error(), "read-only file system") {
		t.Errorf("StartContainer with a read-only log folder: %v", err)
	}
	testnode.Must(t, syscall.Mount("", config.LogDirectory, "", syscall.MS_REMOUNT, ""))
	wantSameText(t, "the log, once writable", pod.Run(t, "last", "echo hello").Output(t), "hello")
}

func TestLogsWorkWhateverDockersDefaultDriver(t *testing.T) {
	// These options are not those of the local driver, and must not reach it.
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{
		"log-driver": "journald",
		"log-opts":   map[string]string{"tag": "x", "mode": "non-blocking", "max-buffer-size": "1k"},
	}})
	testnode.Eventually(t, node.Ready)
	c := node.NewPod(t).Run(t, "app", "seq 50000")
	want := testnode.Command(t, "seq", "50000")
	wantSameText(t, "crictl logs", c.Output(t), want)
	wantSameText(t, "docker logs", testnode.Docker(t, "logs", c.ID), want)
}

func TestLogsOfSilentContainersCostTheCopierNoReadsAndOneInotifyInstance(t *testing.T) {
	node.Shim.Use(t, "--pod-monitor=false")
	pod := node.NewPod(t)
	instances := func() int {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", node.Shim.PID()))
		return len(slices.DeleteFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return target != "anon_inode:inotify"
		}))
	}
	before := instances()
	var c *testnode.Container
	for i := range 3 {
		c = pod.Run(t, fmt.Sprint("app", i), "echo hello; "+testnode.Idle)
		awaitLogged(t, c, "hello")
	}
	if after := instances(); after != before {
		t.Errorf("inotify instances went from %d to %d", before, after)
	}

	// A watch of our own sees every read and open of Docker's file.
	fd, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	testnode.Must(t, err)
	defer syscall.Close(fd)
	_, err = syscall.InotifyAddWatch(fd, dockerLogFiles(t, c)[0], syscall.IN_ACCESS|syscall.IN_OPEN)
	testnode.Must(t, err)
	touched := func() bool {
		n, _ := syscall.Read(fd, bytes.Repeat([]byte{0}, 4096))
		return n > 0
	}
	testnode.Eventually(t, func() error { // the pass that copied the greeting may not be over
		time.Sleep(1500 * time.Millisecond)
		return testnode.Is("a silent container's log is being read", touched(), false)
	})
	c.Exec(t, "echo again >/proc/1/fd/1")
	awaitLogged(t, c, "again")
	if !touched() {
		t.Error("the test's watch sees nothing")
	}
}
