package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"syscall"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"
	helperclient "github.com/docker/docker-credential-helpers/client"
	helpers "github.com/docker/docker-credential-helpers/credentials"

	"github.com/dockshim/dockshim/internal/host/textfile"
)

const (
	kubeletLogins = "/var/lib/kubelet/config.json"
	// hubKey is the name under which `docker login` files Docker Hub.
	hubKey = "https://index.docker.io/v1/"
	// tokenUser, from a helper, means that the secret is an identity token.
	tokenUser = "<token>"
	// helperTimeout ends a helper that waits for a passphrase which nobody will type.
	helperTimeout = 30 * time.Second
)

// dockerLogins is the file that `docker login` writes for the user that we run as.
func dockerLogins() string { return filepath.Join(config.Dir(), config.ConfigFileName) }

// readLogins gives no cause for a broken file, as that could quote a secret.
func readLogins(path string) (*configfile.ConfigFile, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	file := configfile.New(path)
	if file.LoadFromReader(bytes.NewReader(text)) != nil {
		return nil, fmt.Errorf("%s is not a Docker config in JSON", path)
	}
	return file, nil
}

// dockersLogin is the one that `docker pull` would use, which may be a credential helper's.
func dockersLogin(ctx context.Context, file *configfile.ConfigFile, image reference.Named) (types.AuthConfig, error) {
	key := reference.Domain(image)
	if key == "docker.io" {
		key = hubKey
	}
	name, named := file.CredentialHelpers[key]
	if !named {
		name = file.CredentialsStore
	}
	if name == "" {
		return file.GetAuthConfig(key)
	}
	return askHelper(ctx, "docker-credential-"+name, key)
}

// askHelper runs the helper itself. Docker's library would wait for ever, and pass on what the helper prints, which may be a secret.
func askHelper(ctx context.Context, program, key string) (types.AuthConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	run := &helper{cmd: exec.CommandContext(ctx, program, helpers.ActionGet)}
	found, err := helperclient.Get(func(...string) helperclient.Program { return run }, key)
	switch {
	case helpers.IsErrCredentialsNotFound(err):
		return types.AuthConfig{}, nil
	case err != nil:
		return types.AuthConfig{}, fmt.Errorf("%s gave no login for %s: %w", program, key, cmp.Or(ctx.Err(), run.err, errNotALogin))
	case found.Username == tokenUser:
		return types.AuthConfig{IdentityToken: found.Secret}, nil
	}
	return types.AuthConfig{Username: found.Username, Password: found.Secret}, nil
}

var errNotALogin = errors.New("its answer is not one")

// helper is one run of a credential helper. Its err holds nothing that the helper printed.
type helper struct {
	cmd *exec.Cmd
	err error
}

func (h *helper) Input(in io.Reader) { h.cmd.Stdin = in }

func (h *helper) Output() ([]byte, error) {
	// systemd gives a service no HOME, where helpers keep their own settings.
	if us, err := user.Current(); err == nil && os.Getenv("HOME") == "" {
		h.cmd.Env = append(os.Environ(), "HOME="+us.HomeDir)
	}
	h.cmd.SysProcAttr, h.cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	h.cmd.Cancel = func() error { return syscall.Kill(-h.cmd.Process.Pid, syscall.SIGKILL) }
	var out bytes.Buffer
	h.cmd.Stdout = &out
	// A helper may leave an agent behind, as gpg does, which holds the output open.
	if err := h.cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		h.err = err
	}
	return out.Bytes(), h.err
}
