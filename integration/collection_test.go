//go:build integration

package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// importImage makes a local image of one layer, with a shell and a file /name that no other image has.
// A script may change its root first.
func importImage(t *testing.T, name, script string, changes ...string) string {
	t.Helper()
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/root/name", name+"\n"+rand.Text())
	testnode.Shell(t, fmt.Sprintf(`cd %s/root; mkdir bin; cp %s bin; for applet in sh sleep head id; do ln -s busybox bin/$applet; done
		ldd bin/busybox | grep -o '/[^ ]*' | xargs cp --parents -L -t .
		%s
		tar -cf ../image.tar .`, dir, testnode.Tool("support", "bin", "busybox"), script))
	args := []string{"import"}
	for _, change := range changes {
		args = append(args, "--change", change)
	}
	testnode.Docker(t, append(args, dir+"/image.tar", name)...)
	return idInDocker(name)
}

func newName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:10]) + ":1" }

// publishedImage returns the name of a new image that only the registry has.
func publishedImage(t *testing.T) string {
	t.Helper()
	name := newName("registry.k8s.io/published/")
	importImage(t, name, "")
	testnode.Docker(t, "push", name)
	testnode.Docker(t, "rmi", name)
	return name
}

// idInDocker returns "" for an image that Docker lacks.
func idInDocker(ref string) string {
	id, _ := testnode.Output(exec.Command("docker", "image", "inspect", "--format", "{{.Id}}", ref))
	return id
}

func tryRemoveImage(ctx context.Context, ref string) error {
	return errorOf(node.Images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: ref}}))
}

// asKubeletAsks names an image by its id, with the pod's own words beside it.
func asKubeletAsks(t *testing.T, name string) *runtimeapi.ImageSpec {
	return &runtimeapi.ImageSpec{Image: node.Pull(t, name), UserSpecifiedImage: name}
}

func configWithImage(t *testing.T, name, script, image string) *runtimeapi.ContainerConfig {
	config := testnode.ContainerConfig(name, script)
	config.Image = asKubeletAsks(t, image)
	return config
}

// plainContainer is one of a user of Docker. It is never started.
func plainContainer(t *testing.T, image string) {
	id := testnode.Docker(t, "create", image, "sh")
	t.Cleanup(func() { testnode.Docker(t, "rm", id) })
}

// buildOn uses the Engine's API, since the command line needs a plugin for BuildKit.
func buildOn(t *testing.T, base string, builder build.BuilderVersion, instruction string) {
	t.Helper()
	dir, tag := t.TempDir(), newName("local/build-")
	testnode.WriteFile(t, dir+"/Dockerfile", "FROM "+base+"\n"+instruction+"\n")
	archive := testnode.Command(t, "tar", "-C", dir, "-c", "Dockerfile")
	docker := dockerClient(t, "unix://"+testnode.DockerSocket)
	reply, err := docker.ImageBuild(t.Context(), strings.NewReader(archive), build.ImageBuildOptions{Version: builder, Tags: []string{tag}, Remove: true})
	testnode.Must(t, err)
	defer reply.Body.Close()
	output, err := io.ReadAll(reply.Body)
	if err != nil || idInDocker(tag) == "" {
		t.Fatalf("the build made no image: %v: %s", err, output)
	}
}

func awaitPinned(t *testing.T, what, id string, want bool) {
	t.Helper()
	testnode.Eventually(t, func() error {
		image := listedImage(t, id)
		if image == nil {
			return fmt.Errorf("%s is not listed", what)
		}
		return testnode.Is("whether "+what+" is pinned", image.GetPinned(), want)
	})
}

// wantSpared asks for the removal first, as a kubelet with an old list would.
func wantSpared(t *testing.T, what, name string) {
	t.Helper()
	id := idInDocker(name)
	if err := tryRemoveImage(t.Context(), id); status.Code(err) != codes.FailedPrecondition || idInDocker(name) != id {
		t.Errorf("%s: a removal by id gave %v, and left %q", what, err, idInDocker(name))
		return
	}
	awaitPinned(t, what, id, true)
}

func wantCollected(t *testing.T, what, id string) {
	t.Helper()
	awaitPinned(t, what, id, false)
	removeImage(t, id)
	testnode.Equal(t, what+", once collected", idInDocker(id), "")
}

// otherUses are the ways in which Docker's users come to rely on an image.
var otherUses = map[string]func(t *testing.T, name string){
	"a tag":              func(t *testing.T, name string) { testnode.Docker(t, "tag", name, name+"-mine") },
	"a container":        func(t *testing.T, name string) { plainContainer(t, name) },
	"a classic build":    func(t *testing.T, name string) { buildOn(t, name, build.BuilderV1, "ENV A=1") },
	"a BuildKit build":   func(t *testing.T, name string) { buildOn(t, name, build.BuilderBuildKit, "COPY Dockerfile /") },
	"a build of no file": func(t *testing.T, name string) { buildOn(t, name, build.BuilderBuildKit, "ENV A=1") },
}

func TestKubeletCollectsOnlyWhatOurPullsBrought(t *testing.T) {
	t.Parallel()
	local := newName("local/app-")
	importImage(t, local, "")
	wantSpared(t, "a local image", local)
	testnode.Crictl(t, "rmi", local)
	testnode.Equal(t, "a local image after crictl rmi", idInDocker(local), "")

	name := publishedImage(t)
	testnode.Docker(t, "pull", name)
	testnode.Must(t, pullWith(t.Context(), name, nil))
	wantSpared(t, "an image that was here before our pull", name)

	// The same image, now that it is our pull that brings it, under two names.
	other := newName("registry.k8s.io/published/")
	testnode.Shell(t, fmt.Sprintf("docker tag %[1]s %[2]s; docker push %[2]s; docker rmi %[1]s %[2]s", name, other))
	id := node.Pull(t, name)
	node.Pull(t, other)
	pod := node.NewPod(t)
	pod.Start(t, configWithImage(t, "app", "true", name)).Wait(t)
	pod.Remove(t)
	wantCollected(t, "an image that only a pod used", id)

	node.Pull(t, name)
	testnode.Shell(t, fmt.Sprintf("docker rmi %[1]s; docker pull %[1]s", name))
	testnode.Eventually(t, func() error { return testnode.Is("whether it is pinned", node.Image(t, name).GetPinned(), true) })
	wantSpared(t, "an image that someone removed and pulled again", name)
}

func TestKubeletCollectsWhatANewerPullReplaced(t *testing.T) {
	t.Parallel()
	published := publishedImage(t)
	host := frontRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) { registry.ServeHTTP(w, r) })
	name := strings.Replace(published, "registry.k8s.io", host, 1)
	old := node.Pull(t, name)
	importImage(t, published, "")
	testnode.Shell(t, fmt.Sprintf("docker push %[1]s; docker rmi %[1]s", published))
	testnode.Must(t, pullWith(t.Context(), name, nil))
	wantCollected(t, "the old version", old)
	wantCollected(t, "the new version", idInDocker(name))
}

func TestPulledImageThatOthersUseIsPinned(t *testing.T) {
	names, untouched, reloaded, brief := map[string]string{}, publishedImage(t), publishedImage(t), publishedImage(t)
	for what := range otherUses {
		names[what] = publishedImage(t)
	}
	pullAll := func() {
		for what, name := range names {
			awaitPinned(t, "the image for "+what, node.Pull(t, name), false)
		}
	}
	t.Run("while dockshim runs", func(t *testing.T) {
		pullAll()
		for what, use := range otherUses {
			use(t, names[what])
			wantSpared(t, "an image with "+what, names[what])
		}
		node.Pull(t, brief)
		testnode.Docker(t, "rm", testnode.Docker(t, "create", brief, "sh"))
		awaitPinned(t, "an image whose container has gone again", idInDocker(brief), true)
		wantSpared(t, "an image whose container has gone again", brief)
	})

	for what := range otherUses {
		names[what] = publishedImage(t)
	}
	pullAll()
	node.Pull(t, untouched)
	node.Pull(t, reloaded)
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Kill(t)
	for what, use := range otherUses {
		use(t, names[what])
	}
	testnode.Shell(t, fmt.Sprintf("docker save -o %[1]s %[2]s; docker rmi %[2]s; docker load -i %[1]s", filepath.Join(t.TempDir(), "image.tar"), reloaded))
	node.Shim.Start(t)
	for what, name := range names {
		testnode.Equal(t, "pinned in the first list, after "+what, listedImage(t, idInDocker(name)).GetPinned(), true)
		wantSpared(t, "an image with "+what+" from while dockshim was down", name)
	}
	wantSpared(t, "an image that was removed and loaded", reloaded)
	wantSpared(t, "an image whose container has gone again", brief)
	wantCollected(t, "an untouched image", idInDocker(untouched))
}

// dockshim asks Docker several things to learn who uses an image, and the kubelet removes and pulls others meanwhile.
func TestRemovalsDuringAReconciliationPinNothing(t *testing.T) {
	var pending atomic.Pointer[func(*http.Request)]
	node.Shim.Use(t, "--docker-endpoint="+frontDocker(t, func(r *http.Request) {
		if hold := pending.Load(); hold != nil {
			(*hold)(r)
		}
	}))
	// holdNext returns once the next request that ends so has arrived. Docker gets it after release.
	holdNext := func(t *testing.T, suffix string, cause func()) (release func()) {
		released := make(chan struct{})
		var taken atomic.Bool
		hold := func(r *http.Request) {
			if strings.HasSuffix(r.URL.RequestURI(), suffix) && !taken.Swap(true) {
				<-released
			}
		}
		pending.Store(&hold)
		release = sync.OnceFunc(func() { close(released) })
		t.Cleanup(release)
		cause()
		testnode.Eventually(t, func() error { return testnode.Is("whether "+suffix+" was asked for", taken.Load(), true) })
		return release
	}
	// All the images have the same layer. The local ones have another history, so they were not built on the rest.
	archive, local := filepath.Join(t.TempDir(), "layer.tar"), newName("local/app-")
	testnode.Command(t, "tar", "-cf", archive, "-C", t.TempDir(), ".")
	importAs := func(name string) string {
		return testnode.Docker(t, "import", "--message", strings.Split(name, "/")[0], "--change", "ENV A="+rand.Text(), archive, name)
	}
	publish := func(names ...string) {
		for _, name := range names {
			testnode.Docker(t, "push", name)
		}
		testnode.Docker(t, append([]string{"rmi"}, names...)...)
	}
	reconcile := func() { testnode.Docker(t, "tag", local, newName("local/app-")) }

	t.Run("of an image with the same layers", func(t *testing.T) {
		kept, removed := newName("registry.k8s.io/published/"), newName("registry.k8s.io/published/")
		id := importAs(kept)
		for importAs(local) > importAs(removed) { // Images are looked at in the order of their ids.
			testnode.Docker(t, "rmi", local, removed)
		}
		publish(kept, removed)
		node.Pull(t, removed)
		release := holdNext(t, id+"/history", func() { node.Pull(t, kept); reconcile() })
		removeImage(t, removed)
		release()
		wantCollected(t, "the other image", id)
	})
	t.Run("of an image that comes back under another name", func(t *testing.T) {
		first, second := newName("registry.k8s.io/published/"), newName("registry.k8s.io/published/")
		importAs(local)
		testnode.Docker(t, "tag", importAs(first), second)
		publish(first, second)
		node.Pull(t, first)
		release := holdNext(t, "/containers/json?all=1", reconcile)
		removeImage(t, first)
		id := node.Pull(t, second)
		release()
		wantCollected(t, "the image", id)
	})
}

func TestRecordOfAPullSurvivesACrash(t *testing.T) {
	finished, overtaken := publishedImage(t), publishedImage(t)
	asked := make(chan string, 2)
	// Docker's side of each pull goes on without dockshim: the test plays it.
	endpoint := frontDocker(t, func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/images/create") {
			asked <- r.URL.Path
			<-r.Context().Done()
		}
	})
	node.Shim.Use(t, "--docker-endpoint="+endpoint)
	for _, name := range []string{finished, overtaken} {
		go func() { _ = pullWith(t.Context(), name, nil) }()
		<-asked
	}
	node.Shim.Kill(t)
	testnode.Docker(t, "pull", finished)
	importImage(t, overtaken, "")
	node.Shim.Start(t)
	wantSpared(t, "a build with the name of a pull that never ended", overtaken)
	wantCollected(t, "the image of a pull that outlasted dockshim", idInDocker(finished))
}

// frontDocker serves the node's Docker, and calls before with each request first. It returns the endpoint.
func frontDocker(t *testing.T, before func(*http.Request)) string {
	socket := filepath.Join(t.TempDir(), "docker.sock")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	testnode.Must(t, err)
	docker := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "docker"}) },
		Transport: testnode.DockerTransport(), FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		docker.ServeHTTP(w, r)
	}))
	testnode.Must(t, server.Listener.Close())
	server.Listener = listener
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return "unix://" + socket
}

func TestRemoveImageSparesWhatAContainerUses(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	ran, plain := publishedImage(t), newName("local/plain-")
	inUse := map[string]string{"a pod's exited container": ran, "a stopped plain container": plain}
	pod.Start(t, configWithImage(t, "job", "true", ran)).Wait(t)
	importImage(t, plain, "")
	plainContainer(t, plain)
	if node.Dockerd.HasAPI(t, "1.48") || !testnode.UsesPlain() {
		inUse["a pod's volume"] = publishedImage(t)
		pod.Start(t, configWithVolume(t, "app", inUse["a pod's volume"]))
	}
	if node.Dockerd.HasAPI(t, "1.48") {
		mounted := publishedImage(t)
		node.Pull(t, mounted)
		inUse["a plain container's mount"] = mounted
		created, err := dockerClient(t, "unix://"+testnode.DockerSocket).ContainerCreate(t.Context(), &container.Config{Image: plain, Cmd: []string{"sh"}},
			&container.HostConfig{Mounts: []mount.Mount{{Type: mount.TypeImage, Source: mounted, Target: "/volume"}}}, nil, nil, "")
		testnode.Must(t, err)
		t.Cleanup(func() { testnode.Docker(t, "rm", created.ID) })
	}
	for user, name := range inUse {
		id := idInDocker(name)
		for _, ref := range []string{name, id} {
			testnode.WantCode(t, tryRemoveImage(t.Context(), ref), codes.FailedPrecondition, "in use")
			testnode.Equal(t, "the image of "+user, idInDocker(name), id)
		}
	}
}

func configWithVolume(t *testing.T, name, image string) *runtimeapi.ContainerConfig {
	config := testnode.ContainerConfig(name, testnode.Idle)
	config.Mounts = []*runtimeapi.Mount{{ContainerPath: "/volume", Readonly: true, Image: asKubeletAsks(t, image)}}
	return config
}

func TestRemoveImageLosesToAContainerMadeAtTheLastMoment(t *testing.T) {
	name, second := newName("local/app-"), newName("local/second-")
	id := importImage(t, name, "")
	testnode.Docker(t, "tag", name, second)
	var once sync.Once
	node.Shim.Use(t, "--docker-endpoint="+frontDocker(t, func(r *http.Request) {
		if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/images/") {
			once.Do(func() { plainContainer(t, id) })
		}
	}))
	testnode.WantCode(t, tryRemoveImage(t.Context(), name), codes.FailedPrecondition)
	testnode.Equal(t, "the image by its first name", idInDocker(name), id)
	testnode.Equal(t, "the image by its second name", idInDocker(second), id)
}

func TestCollectAllImages(t *testing.T) {
	node.Shim.Use(t, "--collect-all-images")
	unused, used := newName("local/unused-"), newName("local/used-")
	importImage(t, used, "")
	id := importImage(t, unused, "")
	testnode.Docker(t, "tag", unused, newName("local/second-"))
	wantCollected(t, "an unused local image", id)
	plain := testnode.Docker(t, "create", used, "sh")
	wantSpared(t, "a plain container's image", used)
	testnode.Docker(t, "rm", plain)
	wantCollected(t, "that image without its container", idInDocker(used))
}

func TestImagesOfOlderPodsAreAdopted(t *testing.T) {
	pulled, tagged, local, later := publishedImage(t), publishedImage(t), newName("registry.k8s.io/published/"), publishedImage(t)
	importImage(t, local, "")
	pod := node.NewPod(t)
	for i, name := range []string{pulled, tagged, local} {
		pod.Start(t, configWithImage(t, fmt.Sprint("app", i), "true", name))
	}
	testnode.Docker(t, "tag", tagged, tagged+"-mine")
	// cri-dockerd makes a container from the image's id.
	foreign := publishedImage(t)
	testnode.Docker(t, "pull", foreign)
	testnode.Docker(t, "create", "--name", "k8s_old_old_default_uid_0", "--label", "io.kubernetes.docker.type=container",
		"--label", "io.kubernetes.sandbox.id="+pod.ID, idInDocker(foreign), "sh")

	// Earlier releases kept no record.
	const record = "/var/lib/dockshim/images"
	node.Shim.Stop(t)
	testnode.Must(t, os.RemoveAll(record))
	node.Shim.Start(t)
	testnode.Docker(t, "pull", later)
	pod.Start(t, configWithImage(t, "later", "true", later))
	node.Shim.Restart(t)
	pod.Remove(t)
	wantSpared(t, "an older pod's image that someone has tagged", tagged)
	wantSpared(t, "an older pod's local image", local)
	wantSpared(t, "what someone pulled for a newer pod", later)
	wantCollected(t, "an older pod's pulled image", idInDocker(pulled))
	wantCollected(t, "the image of cri-dockerd's container", idInDocker(foreign))
}

func TestPinnedSpaceIsReported(t *testing.T) {
	awaitPinned(t, "a local image", importImage(t, newName("local/app-"), ""), true)
	node.Pull(t, publishedImage(t))
	testnode.Eventually(t, func() error {
		list, err := node.Images.ListImages(t.Context(), &runtimeapi.ListImagesRequest{})
		testnode.Must(t, err)
		var pinned uint64
		for _, image := range list.GetImages() {
			if image.GetPinned() {
				pinned += image.GetSize()
			}
		}
		return testnode.Is("the pinned bytes in the status", adminStatus(t).GetImages().GetPinnedBytes(), pinned)
	})
	testnode.Contains(t, "the status", testnode.Command(t, testnode.Binary, "status"), "the kubelet can't free")
	findings, _ := testnode.Output(exec.Command(testnode.Binary, "doctor"))
	testnode.Contains(t, "the findings", findings, "the kubelet can't free", "docker image prune --all")
}
