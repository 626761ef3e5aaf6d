//go:build integration

package integration

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func pullWith(ctx context.Context, image string, auth *runtimeapi.AuthConfig) error {
	_, err := node.Images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}, Auth: auth})
	return err
}

// frontRegistry serves the node's registry through a handler of the test's, and returns its host and port.
// Docker speaks plain HTTP to a registry on loopback.
func frontRegistry(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, registry http.Handler)) string {
	registry := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: "registry.k8s.io"}) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, registry) }))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

func TestPullAuthForms(t *testing.T) {
	t.Parallel()
	const user, password, refreshToken, accessToken = "ada", "pass:word?>", "refresh-me", "let-me-in"
	host := frontRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		gotUser, gotPassword, _ := r.BasicAuth()
		if r.Method == http.MethodPost {
			gotUser, gotPassword = r.FormValue("username"), r.FormValue("password")
		}
		switch {
		case r.URL.Path == "/token" && (gotUser == user && gotPassword == password || r.FormValue("refresh_token") == refreshToken):
			fmt.Fprintf(w, `{"token": %q, "access_token": %[1]q}`, accessToken)
		case r.Header.Get("Authorization") == "Bearer "+accessToken:
			registry.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	image := host + "/k8s-staging-cri-tools/test-image-2:latest"
	for _, test := range []struct {
		name string
		auth *runtimeapi.AuthConfig
		ok   bool
	}{
		{"password", &runtimeapi.AuthConfig{Username: user, Password: password}, true},
		{"password for this server", &runtimeapi.AuthConfig{Username: user, Password: password, ServerAddress: host}, true},
		{"encoded pair", &runtimeapi.AuthConfig{Auth: base64.StdEncoding.EncodeToString([]byte(user + ":" + password))}, true},
		{"identity token", &runtimeapi.AuthConfig{IdentityToken: refreshToken}, true},
		{"registry token", &runtimeapi.AuthConfig{RegistryToken: accessToken}, true},
		// These come last: that the image is now present must not let them through.
		{"wrong password", &runtimeapi.AuthConfig{Username: user, Password: "wrong"}, false},
		{"nothing", nil, false},
	} {
		if err := pullWith(t.Context(), image, test.auth); (err == nil) != test.ok {
			t.Errorf("%s: got %v, want success to be %v", test.name, err, test.ok)
		}
	}
}

func TestPullOfBadNames(t *testing.T) {
	t.Parallel()
	err := pullWith(t.Context(), "registry.k8s.io/absent:1", nil)
	testnode.WantCode(t, err, codes.NotFound, "absent")
	err = pullWith(t.Context(), "Not A Name", nil)
	testnode.WantCode(t, err, codes.InvalidArgument, "image")
}

// pacedImage publishes an image of one new 4 MiB layer. The returned name leads to a registry that
// sends that layer in 40 pieces, and calls pace before each.
func pacedImage(t *testing.T, pace func(r *http.Request, piece int)) string {
	const size, pieces = 4 << 20, 40
	repository := "/paced/" + strings.ToLower(rand.Text())
	dir, noise := t.TempDir(), make([]byte, size)
	_, _ = rand.Read(noise)
	testnode.WriteFile(t, dir+"/root/noise", string(noise))
	testnode.Command(t, "tar", "-C", dir+"/root", "-cf", dir+"/image.tar", ".")
	testnode.Docker(t, "import", dir+"/image.tar", "registry.k8s.io"+repository)
	testnode.Docker(t, "push", "registry.k8s.io"+repository)
	testnode.Docker(t, "rmi", "registry.k8s.io"+repository)

	return frontRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		reply := httptest.NewRecorder()
		registry.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		isLayer := reply.Body.Len() > size/2
		for piece := 0; reply.Body.Len() > 0; piece++ {
			if isLayer {
				pace(r, piece)
			}
			_, _ = w.Write(reply.Body.Next(size / pieces))
			_ = http.NewResponseController(w).Flush()
		}
	}) + repository
}

func TestPullsThatAreSlowStalledOrCancelled(t *testing.T) {
	const deadline = 3 * time.Second
	node.Shim.Use(t, "--image-pull-progress-deadline="+deadline.String())
	// stalling is pacedImage for a registry that stops half way. It goes on, slowly, once the pull has
	// ended: an older Docker hangs up only when a read returns.
	stalling := func(t *testing.T, stalled func()) (image string, wantHangUp func()) {
		var hungUp atomic.Bool
		ended := make(chan struct{})
		image = pacedImage(t, func(r *http.Request, piece int) {
			if piece == 20 {
				stalled()
				<-ended
			}
			if piece >= 20 {
				select {
				case <-r.Context().Done():
					hungUp.Store(true)
				case <-time.After(time.Second):
				}
			}
		})
		return image, func() {
			close(ended)
			testnode.Eventually(t, func() error { return testnode.Is("Docker gave up the download", hungUp.Load(), true) })
			testnode.Equal(t, "the image", node.Image(t, image), nil)
		}
	}

	t.Run("slow", func(t *testing.T) {
		t.Parallel()
		image := pacedImage(t, func(*http.Request, int) { time.Sleep(deadline / 20) })
		start := time.Now()
		err := pullWith(t.Context(), image, nil)
		testnode.Must(t, err)
		testnode.Equal(t, "the pull outlasted the deadline", time.Since(start) > deadline, true)
	})
	t.Run("stalled", func(t *testing.T) {
		t.Parallel()
		image, wantHangUp := stalling(t, func() {})
		err := pullWith(t.Context(), image, nil)
		testnode.Contains(t, "the error", fmt.Sprint(err), "progress", deadline.String())
		wantHangUp()
	})
	t.Run("cancelled", func(t *testing.T) {
		t.Parallel()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		image, wantHangUp := stalling(t, cancel)
		err := pullWith(ctx, image, nil)
		wantHangUp()
		testnode.WantCode(t, err, codes.Canceled)
	})
}

func TestPullsThatWaitForADownloadSlot(t *testing.T) {
	const deadline, slots = 3 * time.Second, 3 // Docker's default
	node.Shim.Use(t, "--image-pull-progress-deadline="+deadline.String())
	var holding atomic.Int32
	var mayEnd atomic.Bool
	ended := make(chan struct{})
	defer close(ended)
	slow := func(_ *http.Request, piece int) {
		if piece == 1 {
			holding.Add(1)
		}
		if !mayEnd.Load() {
			time.Sleep(deadline / 15) // The containerd store tells of progress only at each MiB.
		}
	}
	stallAt := func(at int) func(*http.Request, int) {
		return func(_ *http.Request, piece int) {
			if piece == at {
				<-ended
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	start := func(image string) <-chan error {
		result := make(chan error, 1)
		go func() { result <- pullWith(t.Context(), image, nil) }()
		return result
	}
	queued, neverStarts := pacedImage(t, func(*http.Request, int) {}), pacedImage(t, stallAt(0))
	var holders []<-chan error
	for _, image := range []string{pacedImage(t, slow), pacedImage(t, slow), pacedImage(t, slow)} {
		holders = append(holders, start(image))
	}
	testnode.Eventually(t, func() error { return testnode.Is("downloads under way", holding.Load(), slots) })

	waiter, stalled := start(queued), start(neverStarts)
	select {
	case err := <-waiter:
		t.Fatalf("with every slot taken, a pull ended: %v", err)
	case <-time.After(deadline * 3 / 2):
	}
	mayEnd.Store(true)
	for _, result := range append(holders, waiter) {
		testnode.Must(t, <-result)
	}
	testnode.Contains(t, "the error of a pull that got a slot and then nothing", fmt.Sprint(<-stalled), "no progress")

	mayEnd.Store(false)
	busy, halfWay := pacedImage(t, slow), pacedImage(t, stallAt(20))
	other := start(busy)
	testnode.Contains(t, "the error of a pull that stalled beside another", fmt.Sprint(<-start(halfWay)), "no progress")
	testnode.Equal(t, "pulls that ended before it", len(other), 0)
	mayEnd.Store(true)
	testnode.Must(t, <-other)
}
