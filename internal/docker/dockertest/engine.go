// Package dockertest lets tests make Docker and CNI misbehave, from outside the product.
//
// Engine is a fake Docker Engine over real HTTP, Proxy stands in front of a real one, and CNI wraps
// real network plugins. All three pass their requests through an Injector, which counts them and
// fails, holds or loses the ones that a test picks.
//
// TestFakeEngineAnswersAsDockerDoes, in integration, compares the Engine's answers with a real Docker's.
// When the Engine learns a new request, add it there.
//
// The Engine never reports the PID of a process that it did not start, because its callers pin the
// namespaces of such processes and signal them. Without Options.Processes every PID is 0.
package dockertest

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"
)

// Options describes an Engine. The zero value is a recent Docker on overlay2 and cgroupfs.
type Options struct {
	// Dir holds the socket and Docker's root. New makes one when it is empty.
	Dir string
	// MinAPI and MaxAPI bound the API versions that are served.
	MinAPI, MaxAPI string
	// CgroupDriver and CgroupVersion are what /info says.
	CgroupDriver, CgroupVersion string
	// ContainerdStore hides the folders of layers, as Docker's containerd image store does.
	ContainerdStore bool
	// Shims has it name runc's path, and take a containerd shim for a runtime, as a monitor needs.
	Shims bool
	// Processes backs each running container and exec with a sleeping process, and each container
	// without a network with a namespace of its own. It needs root, so it is for a sealed node.
	Processes bool
	// OnChange is told of each start and exit, for instance to make and remove a cgroup.
	// It must not call the Engine.
	OnChange func(Container)
	// Exec stands in for the commands of execs. The default is Builtin.
	Exec Command
	// Injector lets an Engine share its faults with others. The default is a new one.
	Injector *Injector
}

// Engine is a fake Docker Engine. Its methods change its state as an outside hand would, events included.
type Engine struct {
	*Injector
	options Options

	mu          sync.Mutex
	server      *http.Server
	api         struct{ min, max string }
	containers  map[string]*Container
	names       map[string]string
	execs       map[string]*execution
	images      map[string]*Image
	registry    map[string]Remote
	subscribers map[*subscriber]struct{}
	history     []events.Message
}

// New starts an Engine that ends with the test.
func New(tb testing.TB, options Options) *Engine {
	tb.Helper()
	if options.Dir == "" {
		options.Dir = shortTempDir(tb)
	}
	e, err := Start(options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(e.Close)
	return e
}

// Start starts an Engine in options.Dir. The caller closes it.
func Start(options Options) (*Engine, error) {
	if options.Exec == nil {
		options.Exec = Builtin
	}
	e := &Engine{
		Injector:    cmp.Or(options.Injector, &Injector{}),
		options:     options,
		containers:  map[string]*Container{},
		names:       map[string]string{},
		execs:       map[string]*execution{},
		images:      map[string]*Image{},
		registry:    map[string]Remote{},
		subscribers: map[*subscriber]struct{}{},
	}
	e.SetAPI(cmp.Or(options.MinAPI, "1.24"), cmp.Or(options.MaxAPI, "1.51"))
	for _, dir := range []string{"containers", "overlay2"} {
		if err := os.MkdirAll(filepath.Join(e.Root(), dir), 0o700); err != nil {
			return nil, err
		}
	}
	return e, e.Up()
}

// Socket is the path of the Engine's socket.
func (e *Engine) Socket() string { return filepath.Join(e.options.Dir, "docker.sock") }

// Endpoint is the Engine's address, as --docker-endpoint takes it.
func (e *Engine) Endpoint() string { return "unix://" + e.Socket() }

// Root is the Engine's DockerRootDir.
func (e *Engine) Root() string { return filepath.Join(e.options.Dir, "root") }

// SetAPI changes the range of API versions, as swapping the daemon between Down and Up does.
func (e *Engine) SetAPI(minimum, maximum string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.api.min, e.api.max = minimum, maximum
}

// Down closes the socket and every connection. Containers live on, as with live-restore.
func (e *Engine) Down() {
	e.mu.Lock()
	server := e.server
	e.server = nil
	e.mu.Unlock()
	if server != nil {
		_ = server.Close()
	}
}

// Up serves again after Down. No event from the time between is ever sent.
func (e *Engine) Up() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.server == nil {
		e.server, err = serve(e.Socket(), e.Wrap(e.handler()))
	}
	return err
}

// Close stops serving and ends the Engine's processes.
func (e *Engine) Close() {
	e.Down()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers {
		e.exit(c, exitKilled)
	}
}

// A route answers one kind of request, or returns the error to answer with.
type route func(http.ResponseWriter, *http.Request) error

func (e *Engine) handler() http.Handler {
	routes := map[string]route{
		Ping: func(w http.ResponseWriter, _ *http.Request) error {
			_, err := w.Write([]byte("OK"))
			return err
		},
		Version: e.version, Info: e.info, Events: e.events, EventHistory: e.eventHistory,
		ContainerCreate: e.createContainer, ContainerList: e.listContainers,
		ContainerInspect: e.inspectContainer, ContainerSize: e.inspectContainer,
		ContainerStart: e.startContainer, ContainerKill: e.killContainer,
		ContainerWait: e.waitContainer, ContainerUpdate: e.updateContainer, ContainerRemove: e.removeContainer,
		ContainerStat: e.archive, ContainerArchive: e.archive,
		ExecCreate: e.createExec, ExecStart: e.startExec, ExecInspect: e.inspectExec, ExecResize: e.resizeExec,
		ImageList: e.listImages, ImageInspect: e.inspectImage, ImagePull: e.pullImage, ImageRemove: e.removeImage,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := parseRequest(r)
		r.SetPathValue("id", request.ID)
		err := e.checkVersion(w, request.API)
		if answer, ok := routes[request.Route]; !ok {
			err = refuse(http.StatusNotFound, "page not found")
		} else if err == nil {
			err = answer(w, r)
		}
		if err != nil {
			replyError(w, err)
		}
	})
}

func (e *Engine) checkVersion(w http.ResponseWriter, asked string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	w.Header().Set("Api-Version", e.api.max)
	w.Header().Set("Ostype", "linux")
	if asked != "" && (versions.LessThan(asked, e.api.min) || versions.GreaterThan(asked, e.api.max)) {
		return refuse(http.StatusBadRequest, "client version %s is outside %s to %s", asked, e.api.min, e.api.max)
	}
	return nil
}

func (e *Engine) version(w http.ResponseWriter, _ *http.Request) error {
	e.mu.Lock()
	api := e.api
	e.mu.Unlock()
	return reply(w, http.StatusOK, types.Version{Version: "fake-" + api.max, APIVersion: api.max, MinAPIVersion: api.min, Os: "linux"})
}

func (e *Engine) info(w http.ResponseWriter, _ *http.Request) error {
	e.mu.Lock()
	info := system.Info{
		ServerVersion: "fake-" + e.api.max, Containers: len(e.containers), Images: len(e.images),
		OSType: "linux", Driver: "overlay2", DockerRootDir: e.Root(), LoggingDriver: "json-file",
		CgroupDriver: cmp.Or(e.options.CgroupDriver, "cgroupfs"), CgroupVersion: cmp.Or(e.options.CgroupVersion, "1"),
		MemoryLimit: true, SwapLimit: true, CPUCfsPeriod: true, CPUCfsQuota: true, CPUShares: true, CPUSet: true, PidsLimit: true,
		DefaultRuntime: onlyRuntime, Runtimes: map[string]system.RuntimeWithStatus{onlyRuntime: {}},
		SecurityOptions: []string{"name=seccomp,profile=builtin"}, LiveRestoreEnabled: true,
	}
	if e.options.Shims {
		info.Runtimes[onlyRuntime] = system.RuntimeWithStatus{Runtime: system.Runtime{Path: onlyRuntime}}
	}
	e.mu.Unlock()
	if e.options.ContainerdStore {
		info.Driver, info.DriverStatus = "overlayfs", [][2]string{{"driver-type", "io.containerd.snapshotter.v1"}}
	}
	return reply(w, http.StatusOK, info)
}

// A refusal is an error with the status that Docker gives it.
type refusal struct {
	status  int
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func replyError(w http.ResponseWriter, err error) {
	answer := &refusal{http.StatusInternalServerError, err.Error()}
	errors.As(err, &answer)
	_ = reply(w, answer.status, answer)
}

func reply(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if body != nil {
		_ = json.NewEncoder(w).Encode(body) // it fails only when the client has left
	}
	return nil
}

func decode(r *http.Request, into any) error {
	if err := json.NewDecoder(r.Body).Decode(into); err != nil {
		return refuse(http.StatusBadRequest, "invalid JSON: %v", err)
	}
	return nil
}

func flag(r *http.Request, name string) bool {
	value := r.URL.Query().Get(name)
	return value != "" && value != "0" && value != "false"
}

func newID() string {
	var id [32]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

func serve(socket string, handler http.Handler) (*http.Server, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket + ".new", Net: "unix"})
	if err != nil {
		return nil, err
	}
	// An earlier server may still be closing, and must not unlink this one's socket.
	listener.SetUnlinkOnClose(false)
	if err := os.Rename(socket+".new", socket); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	return server, nil
}

// shortTempDir is TB.TempDir without the test's name, which can overflow the length of a socket's path.
func shortTempDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "dockertest")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
