//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// holdOf returns the id of the running container that holds an image, or "".
func holdOf(t *testing.T, imageID string) string {
	return testnode.Docker(t, "ps", "--quiet", "--filter", "name=dockshim_hold_"+strings.TrimPrefix(imageID, "sha256:")[:12])
}

func awaitHeld(t *testing.T, imageID string, want bool) {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Is("whether the image is held", holdOf(t, imageID) != "", want) })
}

// removeByForce tries each way that Docker has to take an image. Docker may refuse any.
func removeByForce(t *testing.T, id string) {
	testnode.Docker(t, "system", "prune", "--all", "--force")
	_, _ = testnode.Output(exec.Command("docker", "rmi", "--force", id))
}

func TestPruneLeavesImageVolumesWhole(t *testing.T) {
	pulled, pod := publishedImage(t), node.NewPod(t)
	config := configWithVolume(t, "app", pulled)
	if !node.Dockerd.HasAPI(t, "1.48") && testnode.UsesPlain() {
		_, err := pod.TryCreate(t, config)
		wantRefusal(t, err, "image")
		return
	}
	container := pod.Start(t, config)
	id := idInDocker(pulled)
	testnode.Equal(t, "whether a pulled volume is held", holdOf(t, id) != "", !node.Dockerd.HasAPI(t, "1.48"))
	removeByForce(t, id)
	_, _ = testnode.Output(exec.Command("docker", "rmi", "--force", pulled))
	testnode.Equal(t, "the volume's file", container.Exec(t, "head -1 /volume/name"), pulled)
}

func TestPruneLeavesALocalImageThatAPodNeeds(t *testing.T) {
	// A prune keeps only the last of an image's names.
	name, pulled := newName("local/app-"), publishedImage(t)
	id := importImage(t, name, "")
	testnode.Docker(t, "tag", name, newName("local/zz-"))
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"live-restore": true}})
	node.Shim.Use(t)
	pod := node.NewPod(t)
	attempt := uint32(0)
	runAgain := func(wantID string) {
		t.Helper()
		testnode.Eventually(t, func() error { return testnode.Is("the image with the pod's name", idInDocker(name), wantID) })
		config := configWithImage(t, "app", "head -1 /name", name)
		config.Metadata.Attempt, config.LogPath = attempt, fmt.Sprintf("app/%d.log", attempt)
		attempt++
		testnode.Equal(t, "the output", pod.Start(t, config).Output(t), name)
	}
	pod.Start(t, configWithImage(t, "pulled", "true", pulled))
	runAgain(id)
	awaitHeld(t, id, true)
	testnode.Equal(t, "the hold of a pulled image", holdOf(t, idInDocker(pulled)), "")
	removeByForce(t, id)
	runAgain(id)

	// The hold is lost while dockshim runs, and then while it and Docker are down.
	testnode.Docker(t, "rm", "--force", holdOf(t, id))
	awaitHeld(t, id, true)
	node.Shim.Kill(t)
	testnode.Docker(t, "rm", "--force", holdOf(t, id))
	node.Dockerd.Restart(t)
	node.Shim.Start(t)
	awaitHeld(t, id, true)

	// After a new build, that is what a restart needs.
	rebuilt := importImage(t, name, "")
	awaitHeld(t, rebuilt, true)
	awaitHeld(t, id, false)
	removeByForce(t, rebuilt)
	runAgain(rebuilt)

	pod.Remove(t)
	awaitHeld(t, rebuilt, false)
	testnode.Crictl(t, "rmi", name)
}

func TestFailedPullOfALocalImageNamesThePolicy(t *testing.T) {
	t.Parallel()
	name := newName("registry.k8s.io/published/")
	if err := pullWith(t.Context(), name, nil); err == nil || strings.Contains(err.Error(), "imagePullPolicy") {
		t.Errorf("the pull of an image that is nowhere gave %v", err)
	}
	importImage(t, name, "")
	testnode.Contains(t, "the error", fmt.Sprint(pullWith(t.Context(), name, nil)), name+" is on this node", "imagePullPolicy")
}

func TestPullThatTakesABuildsTagLeavesTheBuild(t *testing.T) {
	name := publishedImage(t)
	built := importImage(t, name, "")
	testnode.Must(t, pullWith(t.Context(), name, nil))
	testnode.Docker(t, "image", "prune", "--force")
	newTag := strings.TrimSuffix(name, "1") + "local-" + strings.TrimPrefix(built, "sha256:")[:12]
	if idInDocker(newTag) != built {
		t.Fatalf("the build is not there as %s:\n%s", newTag, testnode.Docker(t, "images"))
	}
	wantSpared(t, "the build", newTag)
	wantCollected(t, "the pulled image", idInDocker(name))
}

func TestDockerShowsAPodsImageByName(t *testing.T) {
	t.Parallel()
	name := publishedImage(t)
	container := node.NewPod(t).Start(t, configWithImage(t, "app", testnode.Idle, name))
	testnode.Equal(t, "the image in docker ps", testnode.Docker(t, "ps", "--filter", "id="+container.ID, "--format", "{{.Image}}"), name)
}

func TestContainerRunsItsImageThoughTheTagMoves(t *testing.T) {
	name, other := newName("local/app-"), newName("local/other-")
	id := importImage(t, name, "")
	importImage(t, other, "")
	var once sync.Once
	node.Shim.Use(t, "--docker-endpoint="+frontDocker(t, func(r *http.Request) {
		if strings.HasPrefix(r.URL.Query().Get("name"), "k8s_app_") {
			once.Do(func() {
				testnode.Shell(t, fmt.Sprintf("docker tag %[1]s %[1]s-old; docker tag %[2]s %[1]s", name, other))
			})
		}
	}))
	container := node.NewPod(t).Start(t, configWithImage(t, "app", "head -1 /name", name))
	testnode.Equal(t, "what ran", container.Output(t), name)
	testnode.Equal(t, "the image in Docker", testnode.Docker(t, "inspect", "--format", "{{.Image}}", container.ID), id)
	testnode.Equal(t, "whether the tag has moved", idInDocker(name), idInDocker(other))
}

func TestUserOfAnImageWhoseEtcIsALink(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	for i, target := range []string{"/real/etc", "real/etc"} {
		name := newName("local/link-")
		importImage(t, name, `mkdir -p real/etc; echo app:x:1234:2345::/:/bin/sh >real/etc/passwd; echo extra:x:77:app >real/etc/group
			ln -s `+target+` etc`, "USER app")
		config := configWithImage(t, fmt.Sprint("app", i), "echo $(id -u) $(id -G)", name)
		config.Linux.SecurityContext = &runtimeapi.LinuxContainerSecurityContext{
			RunAsUsername: "app", NamespaceOptions: config.Linux.SecurityContext.NamespaceOptions,
		}
		testnode.Equal(t, "the ids, with a link to "+target, pod.Start(t, config).Output(t), "1234 2345 77")
	}
}

func TestPauseImageIsPulledWithAWildcardLogin(t *testing.T) {
	const config = "/var/lib/kubelet/config.json"
	host := frontRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if user, password, _ := r.BasicAuth(); user == "ada" && password == "right" {
			registry.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	// The kubelet tries each login that matches, the closest first.
	testnode.WriteFile(t, config, fmt.Sprintf(`{"auths": {%q: {"username": "ada", "password": "right"}, %q: {"username": "ada", "password": "old"}}}`,
		strings.Replace(host, "127.0.0.1", "127.0.0.*", 1), host+"/pause"))
	t.Cleanup(func() { testnode.Must(t, os.Remove(config)) })
	pause := host + "/pause:3.10.2"
	t.Cleanup(func() { _, _ = testnode.Output(exec.Command("docker", "rmi", pause)) })
	node.Shim.Use(t, "--pod-holder=pause", "--pod-infra-container-image="+pause)
	testnode.Equal(t, "the pod's image", testnode.Docker(t, "inspect", "--format", "{{.Config.Image}}", node.NewPod(t).ID), pause)
}
