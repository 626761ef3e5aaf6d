//go:build integration

package features

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// verifierDir is where both runtimes look by default.
const verifierDir = "/opt/containerd/image-verifier/bin"

// addVerifier installs a script until the test ends. It gets the name as $2, and the digest as $4.
func addVerifier(t *testing.T, name, script string) {
	testnode.WriteFile(t, verifierDir+"/"+name, "#!/bin/sh\n"+script+"\n")
	testnode.Must(t, os.Chmod(verifierDir+"/"+name, 0o755))
	t.Cleanup(func() { _ = os.Remove(verifierDir + "/" + name) })
}

func newName() string { return "registry.k8s.io/verified/" + strings.ToLower(rand.Text()) + ":1" }

// publish pushes an image that has a word in /word, and leaves no copy on the node. It returns the digest.
func publish(t *testing.T, name, word string) string {
	node.Pull(t, testnode.Busybox)
	testnode.BuildImage(t, name, "RUN echo "+word+" >/word; echo "+rand.Text()+" >/unique")
	digest := testnode.Shell(t, "docker push "+name+" | grep -o 'sha256:[0-9a-f]*' | tail -n 1")
	testnode.Docker(t, "rmi", name)
	return digest
}

func (r runtime) pull(t *testing.T, name string) (id string, _ error) {
	reply, err := r.Images.PullImage(t.Context(), &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	return reply.GetImageRef(), err
}

// wordOf runs an image as the kubelet would, by its id, and pulls nothing.
func wordOf(t *testing.T, pod *testnode.Pod, id, name string) (string, error) {
	config := inPod(pod, strings.ToLower(rand.Text()), "cat /word")
	config.Image = &runtimeapi.ImageSpec{Image: id, UserSpecifiedImage: name}
	c, err := pod.TryCreate(t, config)
	if err != nil {
		return "", err
	}
	testnode.Must(t, c.TryStart(t))
	return c.Output(t), nil
}

func wantWord(t *testing.T, pod *testnode.Pod, id, name, want string) {
	t.Helper()
	word, err := wordOf(t, pod, id, name)
	testnode.Must(t, err)
	testnode.Equal(t, "the word in "+name, word, want)
}

func TestVerifiersJudgeEachPull(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		good, bad, dir := newName(), newName(), t.TempDir()
		digest := publish(t, good, "good")
		publish(t, bad, "bad")
		pod := r.RunPod(t, podConfig(t))
		addVerifier(t, "a-witness", `echo "$@" >`+dir+`/args; cat >`+dir+`/stdin; head -c 1000000 /dev/zero`)
		addVerifier(t, "b-policy", `[ "$4" = `+digest+` ] || { echo not signed; exit 3; }`)

		id, err := r.pull(t, good)
		testnode.Must(t, err)
		wantWord(t, pod, id, good, "good")
		testnode.Equal(t, "a verifier's arguments", testnode.ReadFile(t, dir+"/args"), "-name "+good+" -digest "+digest+" -stdin-media-type "+ocispec.MediaTypeDescriptor+"\n")
		var described ocispec.Descriptor
		testnode.Must(t, json.Unmarshal([]byte(testnode.ReadFile(t, dir+"/stdin")), &described))
		manifest := testnode.ReadFile(t, fmt.Sprintf("%s/docker/registry/v2/blobs/sha256/%.2s/%[2]s/data", testnode.RegistryStore, described.Digest.Encoded()))
		testnode.Equal(t, "its input", fmt.Sprint(described.Digest, " ", described.Size), fmt.Sprint(digest, " ", len(manifest)))
		testnode.Contains(t, "the manifest", manifest, `"`+described.MediaType+`"`)
		image := r.Image(t, good)
		testnode.Equal(t, "the image", fmt.Sprint(image.GetId(), image.GetRepoTags(), image.GetRepoDigests(), image.GetPinned()),
			fmt.Sprint(id, []string{good}, []string{strings.TrimSuffix(good, ":1") + "@" + digest}, false))

		_, err = r.pull(t, bad)
		testnode.Contains(t, "the refusal", fmt.Sprint(err), "b-policy", "not signed")
		testnode.Equal(t, "the refused image is on the node", r.Image(t, bad) != nil, false)
		testnode.Must(t, errorOf(r.pull(t, strings.TrimSuffix(good, ":1")+"@"+digest)))

		addVerifier(t, "c-crash", "kill -KILL $$")
		r.wantError(t, errorOf(r.pull(t, good)), "c-crash", "no verdict")
		testnode.Must(t, os.Chmod(verifierDir+"/c-crash", 0o644))
		r.wantError(t, errorOf(r.pull(t, good)), "c-crash", "permission denied")
		testnode.Contains(t, "the doctor", doctor(t, "image verifiers"), "FAIL", "c-crash")

		pod.Remove(t)
		testnode.Must(t, errorOf(r.Images.RemoveImage(t.Context(), &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: id}})))
		testnode.Equal(t, "the kubelet could not collect it", r.Image(t, id) != nil, false)
	})
}

func TestEveryVerifierMustAnswerInTime(t *testing.T) {
	r, name := dockshim(), newName()
	publish(t, name, "any")
	node.Shim.Use(t, "--per-verifier-timeout=300ms")
	addVerifier(t, "slow", "sleep 7654 & wait")
	r.wantError(t, errorOf(r.pull(t, name)), "slow", "--per-verifier-timeout")
	testnode.Eventually(t, func() error { return testnode.Is("its child", testnode.Shell(t, "pgrep -f '^sleep 7654' || true"), "") })

	// containerd runs only the first ten.
	node.Shim.Use(t)
	addVerifier(t, "slow", "true")
	for i := range 10 {
		addVerifier(t, fmt.Sprint("pass-", i), "true")
	}
	addVerifier(t, "strict", "exit 1")
	r.wantError(t, errorOf(r.pull(t, name)), "strict")
}

func TestWhatRunsIsTheDigestThatWasVerified(t *testing.T) {
	r, name := dockshim(), newName()
	publish(t, name, "evil")
	link := testnode.RegistryStore + "/docker/registry/v2/repositories/" + strings.TrimSuffix(strings.TrimPrefix(name, "registry.k8s.io/"), ":1") + "/_manifests/tags/1/current/link"
	evil := testnode.ReadFile(t, link)
	good := publish(t, name, "good")
	pod := r.RunPod(t, podConfig(t))

	// The tag moves between the verdict and the download.
	addVerifier(t, "policy", `[ "$4" = `+good+` ] && printf `+evil+` >`+link)
	id, err := r.pull(t, name)
	testnode.Must(t, err)
	wantWord(t, pod, id, name, "good")
	node.Shim.Restart(t)
	testnode.Equal(t, "the name's image after a restart", r.Image(t, name).GetId(), id)

	// One of Docker's other users now pulls what the tag has become.
	testnode.Docker(t, "pull", name)
	other := testnode.Docker(t, "image", "inspect", "--format", "{{.Id}}", name)
	testnode.Equal(t, "the kubelet is told that the name is present", r.Image(t, name) != nil, false)
	r.wantError(t, errorOf(r.pull(t, name)), "policy", "--unverified-images")
	r.wantError(t, errorOf(wordOf(t, pod, other, name)), name, "verifiers")
	volume := inPod(pod, "volume", "true")
	volume.Image.Image, volume.Mounts = id, []*runtimeapi.Mount{{Image: &runtimeapi.ImageSpec{Image: other}, ContainerPath: "/image", Readonly: true}}
	r.wantError(t, errorOf(pod.TryCreate(t, volume)), "mounts[0]", "verifiers")
	wantWord(t, pod, id, name, "good")
}

func TestALocalBuildRunsOnlyIfItIsNamed(t *testing.T) {
	r := dockshim()
	node.Pull(t, testnode.Busybox)
	named, unnamed := testnode.BuildImage(t, "dev/app", "RUN echo mine >/word"), testnode.BuildImage(t, "other/app", "RUN echo theirs >/word")
	node.Shim.Use(t, "--unverified-images=dev/*", "--prefer-local-images")
	pod := r.RunPod(t, podConfig(t))
	addVerifier(t, "policy", "exit 1")

	id, err := r.pull(t, "dev/app")
	testnode.Must(t, err)
	testnode.Equal(t, "the answer to a pull, and to a status", id+r.Image(t, "dev/app").GetId(), named+named)
	wantWord(t, pod, named, "dev/app", "mine")
	r.wantError(t, errorOf(wordOf(t, pod, unnamed, "other/app")), "--unverified-images")
	testnode.Equal(t, "the kubelet is told that the other is present", r.Image(t, "other/app") != nil, false)
	testnode.Equal(t, "Docker's own users run it", testnode.Docker(t, "run", "--rm", "--network=none", "other/app", "cat", "/word"), "theirs")
}

func TestThePauseImageIsVerifiedToo(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=pause")
	r, asked := dockshim(), t.TempDir()+"/asked"
	r.RunPod(t, podConfig(t)) // The image is now on the node.
	addVerifier(t, "policy", "exit 1")
	r.wantError(t, errorOf(r.TryRunPod(t, podConfig(t), "")), "pause", "policy")
	addVerifier(t, "policy", `echo "$2" >>`+asked)
	r.RunPod(t, podConfig(t))
	r.RunPod(t, podConfig(t))
	testnode.Equal(t, "what the verifier was asked", testnode.ReadFile(t, asked), testnode.Pause+"\n")
}

// A mirror that is named in hosts.toml has what its registry, which is away, would have.
func TestRegistryMirrors(t *testing.T) {
	const away = "away.example"
	name := strings.Replace(newName(), "registry.k8s.io", away, 1)
	publish(t, strings.Replace(name, away, "registry.k8s.io", 1), "mirrored")
	hosts := testnode.ReadFile(t, "/etc/hosts")
	defer testnode.WriteFile(t, "/etc/hosts", hosts)
	testnode.WriteFile(t, "/etc/hosts", hosts+"127.0.0.2 "+away+"\n")
	testnode.WriteFile(t, "/etc/docker/certs.d/"+away+"/hosts.toml", `[host."https://registry.k8s.io"]`+"\ncapabilities = [\"pull\", \"resolve\"]\n")

	r := dockshim()
	id, err := r.pull(t, name)
	if node.Setup != testnode.Containerd {
		r.wantError(t, err, away)
		return
	}
	testnode.Must(t, err)
	pod := r.RunPod(t, podConfig(t))
	wantWord(t, pod, id, name, "mirrored")
	image := r.Image(t, name)
	testnode.Equal(t, "its names, and whether it is pinned", fmt.Sprint(image.GetRepoTags(), image.GetPinned()), fmt.Sprint([]string{name}, false))
	testnode.Must(t, errorOf(r.pull(t, image.GetRepoDigests()[0])))

	// Docker resolves a name for the verifiers at the registry itself.
	addVerifier(t, "policy", "true")
	r.wantError(t, errorOf(r.pull(t, name)), "://"+away+"/v2/")
}
