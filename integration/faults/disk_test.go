//go:build integration

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/status"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// smallDisk mounts a file system of 1 MB on dir. It stays for the audit, and goes with the node.
func smallDisk(t *testing.T, dir string) {
	t.Helper()
	testnode.Must(t, os.MkdirAll(dir, 0o700))
	testnode.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m,nr_inodes=200"))
}

// A diskFault spoils the disk at dir, and returns the cure.
type diskFault struct {
	cause syscall.Errno
	spoil func(t *testing.T, dir string) (cure func())
}

var (
	fullDisk = diskFault{syscall.ENOSPC, func(t *testing.T, dir string) func() {
		ballast := filepath.Join(dir, "ballast")
		testnode.Must(t, os.Mkdir(ballast, 0o700))
		// First all the blocks, then all the inodes.
		if err := os.WriteFile(ballast+"/blocks", make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		for i := 0; os.WriteFile(fmt.Sprint(ballast, "/", i), nil, 0o600) == nil; i++ {
		}
		return func() { testnode.Must(t, os.RemoveAll(ballast)) }
	}}
	// The kernel won't remount a disk that has files open for writing, so this covers it with a read-only view.
	readOnlyDisk = diskFault{syscall.EROFS, func(t *testing.T, dir string) func() {
		testnode.Must(t, syscall.Mount(dir, dir, "", syscall.MS_BIND, ""))
		testnode.Must(t, syscall.Mount("", dir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
		return func() { testnode.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) }
	}}
)

// during runs test while the disk at dir is spoilt.
func (f diskFault) during(t *testing.T, dir string, test func()) {
	defer f.spoil(t, dir)()
	test()
}

func (f diskFault) wantNamed(t *testing.T, err error, dir string) {
	t.Helper()
	if message := status.Convert(err).Message(); !strings.Contains(message, f.cause.Error()) || !strings.Contains(message, dir) {
		t.Errorf("got %v, want an error that names %s and says %q", err, dir, f.cause)
	}
}

func TestSpoiltStateDisk(t *testing.T) {
	for _, fault := range []diskFault{fullDisk, readOnlyDisk} {
		t.Run(fault.cause.Error(), func(t *testing.T) {
			r := prepareRig(t, direct)
			smallDisk(t, r.stateDir)
			r.start()
			keeper, leaver, comer := newPod(t, counting), newPod(t, testnode.Idle), newPod(t, testnode.Idle)
			before, leaving := keeper.run(t), leaver.run(t)
			fault.during(t, r.stateDir, func() {
				fault.wantNamed(t, errorOf(comer.sync(t.Context())), r.stateDir)
				keeper.stillIs(t, before)
				r.crash()
				keeper.stillIs(t, before)
				testnode.Must(t, poll(t.Context()))

				// Evicting pods is how a node makes room, so that must work on a full disk.
				if err := leaver.remove(t.Context()); fault.cause == syscall.ENOSPC {
					testnode.Must(t, errors.Join(err, isFree(leaving.ip)))
				} else {
					fault.wantNamed(t, err, r.stateDir)
					testnode.Must(t, isFree(leaving.ip))
				}
			})
			comer.run(t)
			testnode.Must(t, errors.Join(leaver.remove(t.Context()), isFree(leaving.ip)))
			keeper.stillIs(t, before)
			wantWholeLog(t, before)
		})
	}
}

func TestSpoiltLogDisk(t *testing.T) {
	r := newRig(t, direct)
	logs := r.dir + "/logs"
	smallDisk(t, logs)
	logging := func(script string) *pod {
		p := newPod(t, script).onHostNetwork()
		p.sandbox.LogDirectory = filepath.Join(logs, p.sandbox.GetMetadata().GetUid())
		return p
	}
	for _, fault := range []diskFault{fullDisk, readOnlyDisk} {
		keeper, comer := logging(counting), logging(counting)
		quitter := logging(`until [ -e /go ]; do sleep 0.1; done; seq 3000`)
		before, quitting := keeper.run(t), quitter.run(t)
		fault.during(t, logs, func() {
			fault.wantNamed(t, errorOf(comer.sync(t.Context())), logs)
			_, _ = execSync(t.Context(), quitting.containerID, "touch", "/go") // the exit may cut it short
			testnode.Docker(t, "wait", quitting.containerID)
			within(t, 2*time.Second, "the exit shows", containerIs(quitting.containerID, exited))
			r.crash()
			keeper.stillIs(t, before)
		})
		for _, in := range []instance{comer.run(t), before, quitting} {
			wantWholeLog(t, in)
		}
	}
}

// records returns the files that the state folder has for an id.
func (r *rig) records(t *testing.T, id string) (files []string) {
	t.Helper()
	paths, _ := filepath.Glob(r.stateDir + "/*/" + id)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			files = append(files, path)
		}
	}
	if len(files) == 0 {
		t.Fatalf("no record of %s", id)
	}
	return files
}

func TestDamagedRecordIsRebuilt(t *testing.T) {
	r := newRig(t, fake)
	bystander := newPod(t, testnode.Idle)
	before := bystander.run(t)
	for name, damage := range map[string]func([]byte) []byte{
		"empty":   func([]byte) []byte { return nil },
		"torn":    func(record []byte) []byte { return record[:len(record)/2] },
		"zeroed":  func(record []byte) []byte { return make([]byte, len(record)) },
		"one bit": func(record []byte) []byte { record[len(record)-1] ^= 1; return record },
	} {
		t.Run(name, func(t *testing.T) {
			victim := newPod(t, testnode.Idle)
			in := victim.run(t)
			testnode.Must(t, updateContainer(t.Context(), in.containerID))
			node.Shim.Stop(t)
			for _, path := range append(r.records(t, in.sandboxID), r.records(t, in.containerID)...) {
				testnode.WriteFile(t, path, string(damage([]byte(testnode.ReadFile(t, path)))))
			}
			r.start()
			bystander.stillIs(t, before)
			testnode.Must(t, poll(t.Context()))
			if path := r.records(t, in.sandboxID)[0]; !strings.Contains(node.Shim.Log(), path) {
				t.Errorf("the log does not name %s:\n%s", path, node.Shim.Log())
			}
			victim.stillIs(t, in)
			// The record was rebuilt, so the next start finds nothing wrong with it.
			r.crash()
			if path := r.records(t, in.sandboxID)[0]; strings.Contains(node.Shim.Log(), path) {
				t.Errorf("%s is still damaged:\n%s", path, node.Shim.Log())
			}
			victim.stillIs(t, in)
			testnode.Must(t, errors.Join(victim.remove(t.Context()), isFree(in.ip)))
			r.check(t)
		})
	}
}

func TestDamagedRecordOfAPodThatIsGoneStillFreesItsAddress(t *testing.T) {
	r := newRig(t, fake)
	in := newPod(t, testnode.Idle).run(t)
	node.Shim.Stop(t)
	testnode.WriteFile(t, r.records(t, in.sandboxID)[0], "")
	testnode.Must(t, errors.Join(r.fake.Remove(in.containerID), r.fake.Remove(in.sandboxID)))
	r.start()
	testnode.Must(t, errors.Join(sandboxIs(in.sandboxID, unready)(), stopSandbox(t.Context(), in.sandboxID), isFree(in.ip)))
}

func TestNewerRecordKeepsDockshimFromStarting(t *testing.T) {
	r := newRig(t, fake)
	bystander, victim := newPod(t, testnode.Idle), newPod(t, testnode.Idle)
	before, in := bystander.run(t), victim.run(t)
	node.Shim.Stop(t)
	path := r.records(t, in.sandboxID)[0]
	ours := []byte(testnode.ReadFile(t, path))
	newer := string(bytes.Replace(ours, []byte("dockshim 1 "), []byte("dockshim 2 "), 1))
	testnode.WriteFile(t, path, newer)
	node.Shim.Launch(t, r.flags...)
	testnode.Equal(t, "dockshim's exit code", node.Shim.Wait(t), 1)
	testnode.Contains(t, "its complaint", node.Shim.Log(), path, "newer dockshim")
	testnode.Equal(t, "the record", testnode.ReadFile(t, path), newer)

	// The release that can read the record is back, and finds both pods as they were.
	testnode.WriteFile(t, path, string(ours))
	r.start()
	bystander.stillIs(t, before)
	victim.stillIs(t, in)
}
