package testnode

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Some of the stand-ins that the node's registry serves; integration/tools/images has them all.
const (
	// Busybox has sh and the usual applets, and a page in /var/www for httpd to serve.
	Busybox = "registry.k8s.io/e2e-test-images/busybox:1.29-2"
	// Nginx serves "hello" on port 80.
	Nginx = "registry.k8s.io/e2e-test-images/nginx:1.14-2"
	Pause = "registry.k8s.io/pause:3.10.1"
)

// RegistryStore is the folder that the node's registry serves from.
const RegistryStore = "/var/lib/registry"

// StartRegistry serves the node's own copy of the images on its loopback, under the names of the public
// registries that they stand in for. Tests may push to it.
func StartRegistry(t T) *Process {
	hosts := []string{"registry.k8s.io", "k8s.gcr.io", "gcr.io"}
	cert, key := SelfSigned(t, hosts...)
	WriteFile(t, "/etc/hosts", ReadFile(t, "/etc/hosts")+"127.0.0.1 "+strings.Join(hosts, " ")+"\n")
	WriteFile(t, "/etc/ssl/certs/ca-certificates.crt", cert)
	WriteFile(t, "/run/registry/tls.crt", cert)
	WriteFile(t, "/run/registry/tls.key", key)
	WriteFile(t, "/run/registry/config.yml", `
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: `+RegistryStore+`}}
http: {addr: "127.0.0.1:443", tls: {certificate: /run/registry/tls.crt, key: /run/registry/tls.key}}
`)
	Command(t, "cp", "-r", Tool("images", "registry"), RegistryStore)
	registry := StartProcess(t, "registry", exec.Command("docker-registry", "serve", "/run/registry/config.yml"))
	registry.Await(t, func() error { return Dial("tcp", "127.0.0.1:443") })
	return registry
}

// SelfSigned returns a new certificate for the host names, and its key, in PEM.
func SelfSigned(t T, hosts ...string) (cert, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: hosts[0]},
		DNSNames:  hosts,
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().AddDate(0, 1, 0),
		IsCA:      true, BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	Must(t, err)
	keyDER, err := x509.MarshalECPrivateKey(private)
	Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
}

// BuildImage builds an image on top of Busybox from more lines of a Dockerfile, and returns its id.
func BuildImage(t T, tag string, instructions ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "build")
	Must(t, err)
	WriteFile(t, filepath.Join(dir, "Dockerfile"), "FROM "+Busybox+"\n"+strings.Join(instructions, "\n")+"\n")
	build := exec.Command("docker", "build", "--quiet", "--network", "host", "--tag", tag, dir)
	// The classic builder is the one that every set-up has, with no plugin.
	build.Env = append(os.Environ(), "DOCKER_BUILDKIT=0")
	_, err = Output(build)
	Must(t, err)
	return Docker(t, "image", "inspect", "--format", "{{.Id}}", tag)
}
