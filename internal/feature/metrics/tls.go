package metrics

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"os"
	"path/filepath"

	"github.com/prometheus/exporter-toolkit/web"
	"go.yaml.in/yaml/v2"
)

// CheckWebConfig reads a web config file, and the certificates that it names.
// It is stricter than the library, which serves plain HTTP if the file has no
// TLS settings, and accepts rules for clients that it would never enforce.
func CheckWebConfig(path string) error {
	if err := web.Validate(path); err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var file web.Config
	if err := yaml.Unmarshal(text, &file); err != nil {
		return err
	}
	if !file.TLSConfig.IsEnabled() {
		return errors.New("tls_server_config must name a cert_file and a key_file")
	}
	file.TLSConfig.SetDirectory(filepath.Dir(path))
	config, err := web.ConfigToTLSConfig(&file.TLSConfig)
	if err != nil {
		return err
	}
	verifies := config.ClientAuth == tls.RequireAndVerifyClientCert || config.ClientAuth == tls.VerifyClientCertIfGiven
	switch {
	case verifies && config.ClientCAs == nil:
		return errors.New("client_ca_file is missing, so a certificate from any public authority would do")
	case verifies && config.ClientCAs.Equal(x509.NewCertPool()):
		return errors.New("client_ca_file holds no certificate in PEM form")
	case !verifies && config.ClientCAs != nil, config.ClientAuth != tls.RequireAndVerifyClientCert && file.TLSConfig.ClientAllowedSans != nil:
		return errors.New("client_auth_type would let other clients in: set it to RequireAndVerifyClientCert")
	}
	return nil
}

// onlyOverTLS guards against a file that lost its TLS settings between the check and the start.
func onlyOverTLS(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil {
			http.Error(w, "the web config file had no TLS settings when dockshim started", http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	})
}
