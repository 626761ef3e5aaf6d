//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// withCopiedLogs is for the tests of logs that are copied from Docker's files.
const withCopiedLogs = "--pod-monitor=false"

// mountSmallDisk puts a file system of 2 MiB on dir until the test ends.
func mountSmallDisk(t *testing.T, dir string) {
	testnode.Must(t, os.MkdirAll(dir, 0o700))
	testnode.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=2m"))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

// fillDisk leaves no free page on a small disk. A file can still grow to the end of its last page.
func fillDisk(t *testing.T, dir string) (free func()) {
	ballast := filepath.Join(dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return func() { testnode.Must(t, os.Remove(ballast)) }
}

func makeReadOnly(t *testing.T, dir string) (undo func()) {
	testnode.Must(t, syscall.Mount(dir, dir, "", syscall.MS_BIND, ""))
	testnode.Must(t, syscall.Mount("", dir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	return func() { testnode.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) }
}

// A printer writes to a container's stdout, and keeps what its log should hold.
type printer struct {
	t      *testing.T
	c      *testnode.Container
	stdout *os.File
	want   strings.Builder
}

func newPrinter(t *testing.T, c *testnode.Container) *printer {
	stdout, err := os.OpenFile("/proc/"+c.PID(t)+"/fd/1", os.O_WRONLY, 0)
	testnode.Must(t, err)
	t.Cleanup(func() { _ = stdout.Close() })
	return &printer{t: t, c: c, stdout: stdout}
}

func (p *printer) printLost(line string) {
	_, err := p.stdout.WriteString(line + "\n")
	testnode.Must(p.t, err)
}

func (p *printer) print(line string) {
	p.printLost(line)
	p.want.WriteString(line + "\n")
}

func (p *printer) printLines(n int) {
	for range n {
		p.print(fmt.Sprintf("line %07d", p.want.Len()))
	}
}

// awaitLog waits for the last line, with nothing more printed, and then compares the whole log.
func (p *printer) awaitLog() {
	p.t.Helper()
	want := p.want.String()
	last := want[strings.LastIndex(want[:len(want)-1], "\n")+1:]
	testnode.Within(p.t, 20*time.Second, func() error {
		files, _ := filepath.Glob(p.c.LogPath + "*")
		for _, file := range files {
			if strings.HasSuffix(testnode.ReadFile(p.t, file), last) {
				return nil
			}
		}
		return fmt.Errorf("the log doesn't end with %.40q", last)
	})
	got, _ := loggedOutput(p.t, p.c.LogPath)
	wantSameText(p.t, "the log", got, want)
	if p.t.Failed() {
		p.t.FailNow()
	}
}

func sizeOf(t *testing.T, path string) int {
	info, err := os.Stat(path)
	testnode.Must(t, err)
	return int(info.Size())
}

func awaitSize(t *testing.T, path string, size int) {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Is("the size of "+path, sizeOf(t, path), size) })
}

// padToPageEnd prints a line that leaves room bytes in the last page of a file, where a line takes
// overhead bytes more than its text. It returns where that page ends.
func (p *printer) padToPageEnd(path string, overhead, room int) int {
	size, page := sizeOf(p.t, path), os.Getpagesize()
	end := (size + overhead + 200 + room + page) / page * page
	p.print(strings.Repeat("p", end-room-overhead-size))
	awaitSize(p.t, path, end-room)
	return end
}

func TestLogsGoOnAtOnceAfterDockersDiskWasFull(t *testing.T) {
	node.Shim.Use(t, withCopiedLogs)
	c := node.NewPod(t).Create(t, testnode.ContainerConfig("app", testnode.Idle))
	dir := filepath.Join(testnode.Docker(t, "info", "-f", "{{.DockerRootDir}}"), "containers", c.ID, "local-logs")
	mountSmallDisk(t, dir)
	testnode.Must(t, c.TryStart(t))
	p, file := newPrinter(t, c), filepath.Join(dir, "container.log")

	// After a short write Docker tries the rest once more, so the disk must stay full until it has given up.
	failures := func() int { return strings.Count(node.Dockerd.Log(), file+": no space left") }
	lose := func(line string, end int) {
		before := failures()
		p.printLost(line)
		testnode.Eventually(t, func() error { return testnode.Is("whether Docker has given up", failures() > before, true) })
		awaitSize(t, file, end)
	}
	// A frame takes 28 bytes more than a short line, and 29 more than a long one.
	tear := func(offset int, line string) {
		end := p.padToPageEnd(file, 29, offset)
		free := fillDisk(t, dir)
		lose(line, end)
		free()
	}

	const mark = "[dockshim: output was lost here, before it could be copied from Docker]\n"
	// The second is a frame without a newline: its first tag is written in two bytes.
	const forged = "\x00\x00\x00\x13\x8a\x00\x06stdout\x10\x01\x1a\x06forged\x00\x00\x00\x13"
	for _, line := range []string{strings.Repeat("x", 16_000), strings.Repeat(forged, 500)} {
		tear(1000, line)
		p.want.WriteString(mark)
		p.printLines(20)
		p.awaitLog()
	}
	for offset := 1; offset < 28+len("torn"); offset++ {
		tear(offset, "torn")
		p.want.WriteString(mark)
		p.printLines(20)
		p.awaitLog()
	}

	// The next frame starts with the four bytes that this one lacks, and both lines are whole.
	tear(24+len("just as long"), "just as long")
	p.want.WriteString("just as long\n")
	p.printLines(20)
	p.awaitLog()

	tear(100, strings.Repeat("x", 16_000))
	p.want.WriteString(mark)
	for range 3 {
		end := sizeOf(t, file) + os.Getpagesize()
		testnode.WriteFile(t, dir+"/page", "x")
		free := fillDisk(t, dir)
		testnode.Must(t, os.Remove(dir+"/page"))
		lose(strings.Repeat("y", 16_000), end)
		free()
	}
	p.printLines(20)
	p.awaitLog()
}

func TestLogsGoOnAfterTheirDiskWasFull(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	config.LogDirectory = t.TempDir()
	mountSmallDisk(t, config.LogDirectory)
	c := node.RunPod(t, config).Run(t, "app", testnode.Idle)
	p := newPrinter(t, c)
	// A record takes 41 bytes more than its text. These offsets are in each of its fields.
	for _, offset := range []int{1, 30, 34, 39, 45, 52} {
		end := p.padToPageEnd(c.LogPath, 41, offset)
		free := fillDisk(t, config.LogDirectory)
		p.printLines(3)
		awaitSize(t, c.LogPath, end)
		free()
		p.printLines(20)
		p.awaitLog()
	}
}

func TestLogsRotateWhileTheStateFolderCannotBeWritten(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, string) func(){"full": fillDisk, "read-only": makeReadOnly} {
		t.Run(name, func(t *testing.T) {
			stateDir := t.TempDir()
			mountSmallDisk(t, stateDir)
			flags := []string{"--state-dir=" + stateDir, "--docker-log-size=1MiB", withCopiedLogs}
			node.Shim.Use(t, flags...)
			p := newPrinter(t, node.NewPod(t).Run(t, "app", testnode.Idle))
			p.printLines(20)
			p.awaitLog()

			cure := spoil(t, stateDir)
			cured := false
			defer func() {
				if !cured {
					cure()
				}
			}()
			for round := range 6 {
				if round == 4 {
					cure()
					cured = true
				}
				for range 2 { // Together, the rounds outlast Docker's five files.
					p.printLines(5000)
					p.awaitLog()
					testnode.Must(t, rotateLog(t, p.c))
					testnode.Equal(t, "the size of the new file", sizeOf(t, p.c.LogPath), 0)
				}
				p.printLines(round % 2 * 100)
				if round%3 == 2 {
					node.Shim.Stop(t)
				} else {
					node.Shim.Kill(t)
				}
				p.printLines(20)
				node.Shim.Start(t, flags...)
				p.awaitLog()
			}
		})
	}
}

func TestLogsRotateWhenTheyShareAFullDiskWithTheStateFolder(t *testing.T) {
	disk := t.TempDir()
	mountSmallDisk(t, disk)
	flag := "--state-dir=" + disk + "/state"
	node.Shim.Use(t, flag, withCopiedLogs)
	config := testnode.PodConfig(t)
	config.LogDirectory = disk + "/logs"
	c := node.RunPod(t, config).Run(t, "app", testnode.Idle)
	p := newPrinter(t, c)
	for _, room := range []int{20, 53, 300} { // for half a record, for one, and for several and a half
		end := p.padToPageEnd(c.LogPath, 41, room)
		free := fillDisk(t, disk)
		p.printLines(20)
		awaitSize(t, c.LogPath, end)
		testnode.Must(t, rotateLog(t, c))
		node.Shim.Kill(t)
		free()
		node.Shim.Start(t, flag, withCopiedLogs)
		p.printLines(20)
		p.awaitLog()
	}
}
