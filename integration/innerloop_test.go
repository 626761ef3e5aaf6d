//go:build integration

package integration

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const registryPassword = "s3cret-of-root"

var registryLogin = &runtimeapi.AuthConfig{Username: "ada", Password: registryPassword}

// privateRegistry serves the node's images to registryLogin alone.
func privateRegistry(t *testing.T) (host string) {
	return frontRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if user, password, _ := r.BasicAuth(); user == registryLogin.GetUsername() && password == registryPassword {
			registry.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
}

func removeImagesLater(t *testing.T, names ...string) {
	t.Cleanup(func() { _, _ = testnode.Output(exec.Command("docker", append([]string{"rmi"}, names...)...)) }) // Some may never have come.
}

func TestPreferLocalImages(t *testing.T) {
	host := privateRegistry(t)
	built, byBuildKit, loaded, shadowing := host+"/built", host+"/by-buildkit", host+"/loaded:latest", host+"/pause:3.10.2"
	private, byHand, renamed := host+"/e2e-test-images/nginx:1.14-2", host+"/pause:3.10.1", host+"/renamed:latest"
	removeImagesLater(t, built, byBuildKit, loaded, shadowing, private, byHand, renamed)
	pull := func(name string) (string, error) {
		reply, err := node.Images.PullImage(t.Context(), &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: name}})
		return reply.GetImageRef(), err
	}
	testnode.BuildImage(t, built, "LABEL version=1")
	testnode.Equal(t, "by default, a build answers a pull", errorOf(pull(built)) == nil, false)

	node.Shim.Use(t, "--prefer-local-images")
	want := map[string]string{built: testnode.BuildImage(t, built, "LABEL version=2"), shadowing: testnode.BuildImage(t, shadowing, "LABEL version=3")}
	// This one comes from a registry by way of a file, as on a node that is offline.
	want[loaded] = testnode.BuildImage(t, "registry.k8s.io/loaded", "RUN echo 4 >/version")
	testnode.Shell(t, "cd "+t.TempDir()+"; from=registry.k8s.io/loaded; docker push $from; docker rmi $from; docker pull $from; docker tag $from "+loaded+
		"; docker save -o saved "+loaded+"; docker rmi $from "+loaded+"; docker load -i saved")
	want[byBuildKit] = testnode.Shell(t, "printf 'FROM "+testnode.Busybox+"\nLABEL version=5' | DOCKER_BUILDKIT=1 docker build --quiet --tag "+byBuildKit+" - >&2"+
		"; docker image inspect --format '{{.Id}}' "+byBuildKit)
	for name, id := range want {
		got, err := pull(name)
		testnode.Must(t, err)
		testnode.Equal(t, "the image for "+name, got, id)
		testnode.Equal(t, "it is pinned", node.Image(t, name).GetPinned(), true)
	}

	testnode.Must(t, pullWith(t.Context(), private, registryLogin))
	testnode.Shell(t, "export DOCKER_CONFIG="+t.TempDir()+"; docker login -u ada -p "+registryPassword+" "+host+"; docker pull "+byHand+"; docker tag "+byHand+" "+renamed)
	for _, name := range []string{private, byHand, renamed, host + "/absent"} {
		testnode.Equal(t, "without credentials, a pod gets "+name, errorOf(pull(name)) == nil, false)
	}
	testnode.Must(t, pullWith(t.Context(), byHand, registryLogin))
}

func TestUseDockerLogin(t *testing.T) {
	host, config := privateRegistry(t), os.Getenv("HOME")+"/.docker/config.json"
	image := host + "/pause:3.10.2"
	removeImagesLater(t, image)
	t.Cleanup(func() { testnode.Shell(t, "rm "+config+" /var/lib/bin/docker-credential-*") })
	reply := fmt.Sprintf(`{"Username": "ada", "Secret": %q}`, registryPassword)
	for name, script := range map[string]string{
		"good":   `[ "$1 $(cat)" = "get ` + host + `" ] && echo '` + reply + `'`,
		"broken": `reply='` + reply + `'; echo "$reply"; echo "$reply" >&2; exit 3`,
		"stale":  `echo '{"Username": "ada", "Secret": "old"}'`,
	} {
		testnode.Must(t, os.WriteFile("/var/lib/bin/docker-credential-"+name, []byte("#!/bin/sh\n"+script), 0o755))
	}
	encoded := base64.StdEncoding.EncodeToString([]byte("ada:" + registryPassword))
	inFile := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, encoded)
	testnode.WriteFile(t, config, inFile)
	testnode.Equal(t, "by default, a pod has root's login", pullWith(t.Context(), image, nil) == nil, false)

	node.Shim.Use(t, "--use-docker-login", "--v=4")
	var said []error
	for _, c := range []struct{ name, config, complaint string }{
		{"auths", inFile, ""},
		{"credsStore", `{"credsStore": "good"}`, ""},
		{"credHelpers", fmt.Sprintf(`{"credsStore": "broken", "credHelpers": {%q: "good"}}`, host), ""},
		{"another registry's login", strings.Replace(inFile, host, "example.com", 1), host},
		{"a stale login", `{"credsStore": "stale"}`, host},
		{"a helper that fails", `{"credsStore": "broken"}`, "docker-credential-broken gave no login for " + host + ": exit status 3"},
		{"a helper that is missing", `{"credsStore": "absent"}`, "docker-credential-absent"},
		{"a broken file", inFile[:len(inFile)-3], config + " is not a Docker config"},
	} {
		testnode.WriteFile(t, config, c.config)
		err := pullWith(t.Context(), image, &runtimeapi.AuthConfig{})
		testnode.Equal(t, fmt.Sprintf("with %s, the pull fails (%v)", c.name, err), err != nil, c.complaint != "")
		testnode.Contains(t, "the error", fmt.Sprint(err), c.complaint)
		testnode.Must(t, pullWith(t.Context(), testnode.Pause, nil)) // A public image comes all the same.
		said = append(said, err)
	}

	testnode.WriteFile(t, config, inFile)
	testnode.Equal(t, "root's login mends a pod's wrong one", pullWith(t.Context(), image, &runtimeapi.AuthConfig{Username: "ada", Password: "wrong"}) == nil, false)
	for _, secret := range []string{registryPassword, encoded} {
		testnode.Equal(t, "an error or a log has "+secret, strings.Contains(fmt.Sprint(said)+node.Shim.Log()+node.Dockerd.Log(), secret), false)
	}
}
