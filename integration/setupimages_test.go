//go:build integration

package integration

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var ctr = testnode.Tool("distro-docker", "root/usr/bin/ctr")

func TestSetupCopiesTheImagesOfAKubeletOnContainerd(t *testing.T) {
	const imported, clashing, gutted = "example.com/imported:1", "example.com/clashing:1", "registry.k8s.io/gutted:1"
	beforeSetup(t)
	build := testnode.BuildImage(t, clashing, "LABEL mine=yes")
	// These are in the registry alone.
	for name, file := range map[string]string{"copied:amd64": "/copied", "copied:arm64": "/other", "gutted:1": "/gutted", "untagged:1": "/untagged"} {
		testnode.BuildImage(t, "registry.k8s.io/"+name, "RUN echo hello >"+file)
		testnode.Shell(t, "docker push registry.k8s.io/"+name+"; docker rmi registry.k8s.io/"+name)
	}
	pushIndex(t, "copied", "1", "amd64", "arm64")
	byDigest := "registry.k8s.io/untagged@" + describeManifest(t, "untagged", "1").Digest.String()
	peer := testnode.StartPeer(t)
	t.Cleanup(func() { peer.Stop(t) })
	for _, name := range []string{"registry.k8s.io/copied:1", gutted, byDigest} {
		peer.Pull(t, name)
	}
	inPeer := ctr + " --address " + testnode.PeerSocket + " --namespace k8s.io "
	testnode.Shell(t, inPeer+"images tag registry.k8s.io/copied:1 "+imported+" "+clashing)
	// containerd may be set to discard each layer that it has unpacked.
	testnode.Shell(t, "manifest=$("+inPeer+"images ls name=="+gutted+" | awk 'NR == 2 { print $3 }');"+
		inPeer+"content rm $("+inPeer+"content get $manifest | grep -o 'sha256:[0-9a-f]*' | tail -n 1)")
	testnode.WriteFile(t, kubeadmFlags, `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix://`+testnode.PeerSocket+`"`)
	t.Cleanup(func() {
		testnode.Shell(t, "rm "+kubeadmFlags+"; docker rmi --force "+imported+" "+clashing+" "+byDigest+" registry.k8s.io/copied:1 || true")
	})

	testnode.Contains(t, "the output", runSetup(t, "--yes"), gutted+" is not copied", "kubectl drain NODE", "kubectl annotate node NODE",
		"sed -i 's|unix://"+testnode.PeerSocket+"|unix://"+testnode.Socket+"|' "+kubeadmFlags)
	testnode.Contains(t, "another run", runSetup(t), "Nothing to change.")
	testnode.Equal(t, "the image that had the name in Docker", testnode.Docker(t, "image", "inspect", "--format", "{{.Id}}", clashing), build)

	node.Shim.Start(t, "--prefer-local-images")
	t.Run("a pod runs it", func(t *testing.T) {
		config := testnode.ContainerConfig("app", "cat /copied")
		config.Image = &runtimeapi.ImageSpec{Image: imported}
		testnode.Equal(t, "the output", node.NewPod(t).Start(t, config).Output(t), "hello")
	})
	testnode.Equal(t, "the image that has only a digest is there", node.Image(t, byDigest) != nil, node.Setup == testnode.Containerd)
	testnode.Equal(t, "the kubelet may not collect the copy", node.Image(t, imported).GetPinned(), false)
	testnode.Equal(t, "it passes for a build", pullWith(t.Context(), imported, nil) == nil, false)
}

func manifestURL(repository, tag string) string {
	return "https://registry.k8s.io/v2/" + repository + "/manifests/" + tag
}

func describeManifest(t *testing.T, repository, tag string) ocispec.Descriptor {
	request, err := http.NewRequest(http.MethodHead, manifestURL(repository, tag), nil)
	testnode.Must(t, err)
	request.Header.Set("Accept", ocispec.MediaTypeImageManifest+", application/vnd.docker.distribution.manifest.v2+json")
	reply, err := http.DefaultClient.Do(request)
	testnode.Must(t, err)
	defer reply.Body.Close()
	return ocispec.Descriptor{MediaType: reply.Header.Get("Content-Type"), Digest: digest.Digest(reply.Header.Get("Docker-Content-Digest")), Size: reply.ContentLength}
}

// pushIndex makes an image for several architectures, as most real ones are, from the tags that are named after them.
func pushIndex(t *testing.T, repository, tag string, architectures ...string) {
	index := ocispec.Index{MediaType: ocispec.MediaTypeImageIndex}
	index.SchemaVersion = 2
	for _, architecture := range architectures {
		manifest := describeManifest(t, repository, architecture)
		manifest.Platform = &ocispec.Platform{OS: "linux", Architecture: architecture}
		index.Manifests = append(index.Manifests, manifest)
	}
	body, err := json.Marshal(index)
	testnode.Must(t, err)
	request, err := http.NewRequest(http.MethodPut, manifestURL(repository, tag), bytes.NewReader(body))
	testnode.Must(t, err)
	request.Header.Set("Content-Type", index.MediaType)
	reply, err := http.DefaultClient.Do(request)
	testnode.Must(t, err)
	defer reply.Body.Close()
	testnode.Equal(t, "the registry's reply", reply.StatusCode, http.StatusCreated)
}
