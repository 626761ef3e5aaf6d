package stats

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func du(t *testing.T, dir string) layerUsage {
	var usage layerUsage
	for flag, total := range map[string]*uint64{"--block-size=1": &usage.bytes, "--inodes": &usage.inodes} {
		out, err := exec.Command("du", "-sx", flag, dir).Output()
		must(t, err)
		_, err = fmt.Sscan(string(out), total)
		must(t, err)
	}
	return usage
}

func TestDiskUsageEqualsDu(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	put(t, outside+"/big", strings.Repeat("x", 1<<20))
	put(t, dir+"/file", strings.Repeat("x", 100_000))
	put(t, dir+"/sparse", "")
	must(t, errors.Join(os.Truncate(dir+"/sparse", 1<<40), os.Link(dir+"/file", dir+"/hard"), unix.Mkfifo(dir+"/fifo", 0o600),
		os.Symlink(outside, dir+"/out"), os.Symlink(".", dir+"/loop")))

	// A chain longer than any path, with siblings all the way, and some levels too wide for one read.
	random := rand.New(rand.NewPCG(1, 2))
	fd, err := unix.Open(dir, openFolder, 0)
	must(t, err)
	for depth := range 1500 {
		siblings := random.IntN(3)
		if depth%500 == 40 {
			siblings = 700
		}
		for i := range siblings {
			must(t, unix.Mkdirat(fd, fmt.Sprint("sibling", i), 0o700))
		}
		must(t, unix.Mkdirat(fd, "down", 0o700))
		next, err := unix.Openat(fd, "down", openFolder, 0)
		must(t, errors.Join(err, unix.Close(fd)))
		fd = next
	}
	must(t, unix.Close(fd))
	expected := du(t, dir)

	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	before := openDescriptors(t)
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(before + 2*openDepth), Max: limit.Max}))
	got, err := diskUsage(t.Context(), dir)
	must(t, errors.Join(err, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)))
	want(t, "usage", got, expected)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = diskUsage(ctx, dir)
	want(t, "error of a cancelled walk", err, context.Canceled)
	want(t, "descriptors", openDescriptors(t) <= before, true)
	must(t, exec.Command("rm", "-rf", dir).Run()) // os.RemoveAll needs a descriptor for each level
}

func TestWalkCannotBeLedOutOfItsTree(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	const depth = openDepth + 5
	parent := dir + strings.Repeat("/d", depth-1)
	must(t, os.MkdirAll(parent+"/d", 0o700))
	for i := range 100 {
		put(t, fmt.Sprint(outside, "/", i), "x")
	}
	fd, err := unix.Open(dir, openFolder, 0)
	must(t, err)
	root, err := statAt(fd, "")
	must(t, err)
	w := &walker{stack: []folder{{fd: fd}}, device: unix.Mkdev(root.Dev_major, root.Dev_minor)}
	for len(w.stack) <= depth {
		must(t, w.step(t.Context()))
	}
	must(t, os.Rename(parent+"/d", outside+"/d"))
	w.stack[depth-1].offset = 0 // so that a wrong parent would be read whole
	for len(w.stack) > 0 {
		must(t, w.step(t.Context()))
	}
	want(t, "inodes", w.usage.inodes, depth)
}

func BenchmarkDiskUsage(b *testing.B) {
	dir := b.TempDir()
	for i := range 10_000 {
		put(b, fmt.Sprint(dir, "/", i%100, "/", i), "")
	}
	for b.Loop() {
		_, err := diskUsage(b.Context(), dir)
		must(b, err)
	}
}
