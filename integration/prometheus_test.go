//go:build integration

package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// manualsAddress has the port that the manual's scrape config names.
const manualsAddress = "127.0.0.1:9753"

// metricsExamples returns the YAML in the manual: the job, the web config file, and the job's TLS settings.
func metricsExamples(t *testing.T) (job, webConfig, jobTLS string) {
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(testnode.ReadFile(t, "../docs/monitoring.md"), -1)
	if len(blocks) != 3 {
		t.Fatalf("the manual has %d blocks of YAML, want 3", len(blocks))
	}
	return blocks[0][1], blocks[1][1], blocks[2][1]
}

// writeCertificates makes the files that the manual names. Each certificate is its own authority.
func writeCertificates(t *testing.T, dir string) {
	for side, name := range map[string]string{"server": "dockshim", "client": "prometheus"} {
		cert, key := testnode.SelfSigned(t, name)
		for file, content := range map[string]string{side + ".crt": cert, side + "-ca.crt": cert, side + ".key": key} {
			testnode.WriteFile(t, filepath.Join(dir, file), content)
		}
	}
}

// startPrometheus runs a job, and returns a check of a query's one result.
func startPrometheus(t *testing.T, dir, job string) func(query string, least, most float64) error {
	const address, discovery = "127.0.0.1:9090", "    kubernetes_sd_configs:\n      - role: node\n"
	// Debian's build cannot ask Kubernetes, so it is given the labels that it would have found.
	testnode.Contains(t, "the job", job, discovery)
	job = strings.Replace(job, discovery, `    static_configs:
      - targets: ["127.0.0.1:10250"]
        labels: {__meta_kubernetes_node_address_InternalIP: 127.0.0.1, __meta_kubernetes_node_name: first}
`, 1)
	testnode.WriteFile(t, dir+"/prometheus.yml", "global: {scrape_interval: 1s}\n"+job)
	prometheus := testnode.StartProcess(t, "prometheus", exec.Command("prometheus",
		"--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+address))
	t.Cleanup(func() { prometheus.Kill(t) })
	prometheus.Await(t, func() error { return testnode.Dial("tcp", address) })
	return func(query string, least, most float64) error {
		var reply struct{ Data struct{ Result model.Vector } }
		_, text := httpStatus(t, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query))
		err := json.Unmarshal([]byte(text), &reply)
		if got := reply.Data.Result; err != nil || len(got) != 1 || !(float64(got[0].Value) >= least && float64(got[0].Value) <= most) {
			return fmt.Errorf("%s gave %s, want one value from %v to %v", query, text, least, most)
		}
		return nil
	}
}

func TestPrometheusAnswersADashboardsQueries(t *testing.T) {
	job, webConfig, jobTLS := metricsExamples(t)
	dir := t.TempDir()
	writeCertificates(t, dir)
	testnode.WriteFile(t, dir+"/web.yml", webConfig)

	// The pod spins on a tenth of a core, holds 100 MiB, and is sent a megabyte each second.
	config := podWithCgroup(t)
	pod := node.RunPod(t, config)
	busy := testnode.ContainerConfig("busy", "while :; do :; done")
	busy.Linux.Resources = &runtimeapi.LinuxContainerResources{CpuQuota: 10_000, CpuPeriod: 100_000}
	pod.Start(t, busy)
	pod.Run(t, "large", "sleep 86400 | nc -l -p 7000 >/dev/null & "+holdMemory(100))
	var conn net.Conn
	testnode.Eventually(t, func() (err error) {
		conn, err = net.Dial("tcp", net.JoinHostPort(pod.IP(t), "7000"))
		return err
	})
	defer conn.Close()
	go func() {
		for due := time.Now(); ; due = due.Add(50 * time.Millisecond) {
			time.Sleep(time.Until(due))
			if _, err := conn.Write(make([]byte, 50_000)); err != nil {
				return
			}
		}
	}()

	of := fmt.Sprintf(`job="dockshim", node="first", namespace=%q, pod=%q`, config.GetMetadata().GetNamespace(), config.GetMetadata().GetName())
	for name, test := range map[string]struct{ job, webConfig string }{"HTTP": {job, ""}, "TLS": {job + jobTLS, dir + "/web.yml"}} {
		t.Run(name, func(t *testing.T) {
			node.Shim.Use(t, "--metrics-bind-addr="+manualsAddress, "--metrics-web-config-file="+test.webConfig)
			within := startPrometheus(t, dir, test.job)
			testnode.Eventually(t, func() error {
				return errors.Join(
					within(`sum by (pod) (rate(container_cpu_usage_seconds_total{`+of+`, container!="", image!=""}[5s]))`, 0.085, 0.125),
					within(`rate(container_cpu_usage_seconds_total{`+of+`, container=""}[5s])`, 0.085, 0.125),
					within(`sum(increase(container_cpu_cfs_throttled_periods_total{`+of+`, container="busy"}[5s]))
						/ sum(increase(container_cpu_cfs_periods_total{`+of+`, container="busy"}[5s]))`, 0.8, 1.05),
					within(`sum(container_cpu_cfs_throttled_periods_total{`+of+`, container="large"})`, 0, 0),
					within(`sum by (pod) (container_memory_working_set_bytes{`+of+`, container!="", image!=""})`, 100*mebibyte, 115*mebibyte),
					within(`sum by (pod) (rate(container_network_receive_bytes_total{`+of+`}[5s]))`, 0.95e6, 1.1e6),
					within(`sum by (pod) (rate(container_network_transmit_bytes_total{`+of+`}[5s]))`, 100, 0.1e6))
			})
		})
	}
}

func TestMetricsOverTLSAreOnlyForKnownClients(t *testing.T) {
	_, webConfig, _ := metricsExamples(t)
	dir, strangers := t.TempDir(), t.TempDir()
	writeCertificates(t, dir)
	writeCertificates(t, strangers)
	testnode.WriteFile(t, dir+"/web.yml", webConfig)
	node.Shim.Use(t, "--metrics-bind-addr="+manualsAddress, "--metrics-web-config-file="+dir+"/web.yml")

	// served asks with the client certificate in a folder, or with none.
	served := func(scheme, path, clientDir string) bool {
		config := &tls.Config{ServerName: "dockshim", RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM([]byte(testnode.ReadFile(t, dir+"/server-ca.crt")))
		if clientDir != "" {
			cert, err := tls.LoadX509KeyPair(clientDir+"/client.crt", clientDir+"/client.key")
			testnode.Must(t, err)
			config.Certificates = []tls.Certificate{cert}
		}
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		resp, err := client.Get(scheme + "://" + manualsAddress + path)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}
	for _, path := range []string{"/metrics", "/healthz"} {
		testnode.Equal(t, path+" for a known client", served("https", path, dir), true)
		testnode.Equal(t, path+" for an unknown client", served("https", path, strangers), false)
		testnode.Equal(t, path+" without a certificate", served("https", path, ""), false)
		testnode.Equal(t, path+" over plain HTTP", served("http", path, ""), false)
	}
	writeCertificates(t, dir)
	testnode.Equal(t, "served with renewed certificates", served("https", "/metrics", dir), true)
	testnode.WriteFile(t, dir+"/web.yml", "")
	testnode.Equal(t, "served once the file is emptied", served("http", "/metrics", "") || served("https", "/metrics", ""), false)
}

func TestABadWebConfigFileStopsTheStart(t *testing.T) {
	_, good, _ := metricsExamples(t)
	dir := t.TempDir()
	writeCertificates(t, dir)
	node.Shim.Stop(t)
	t.Cleanup(func() { node.Shim.Restart(t) })
	wantRefused := func(cause string, flags ...string) {
		t.Helper()
		node.Shim.Launch(t, flags...)
		testnode.Equal(t, "the exit code for "+cause, node.Shim.Wait(t), 1)
		testnode.Contains(t, "the complaint", node.Shim.Log(), "--metrics-web-config-file", cause)
	}
	flags := []string{"--metrics-bind-addr=" + manualsAddress, "--metrics-web-config-file=" + dir + "/web.yml"}
	wantRefused("no such file", flags...)
	wantRefused("needs --metrics-bind-addr", flags[1])
	with := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for file, cause := range map[string]string{
		"":                                      "must name a cert_file",
		"http_server_config: {http2: false}":    "must name a cert_file",
		with("client_auth_type", "client_auth"): "field client_auth not found",
		with("server.crt", "absent.crt"):        "absent.crt",
		with("server.key", "client.key"):        "does not match",
		with("client-ca.crt", "client.key"):     "holds no certificate",
		with("client_ca_file", "#"):             "client_ca_file is missing",
		with("AndVerify", "Any"):                "would let other clients in",
		"tls_server_config: {cert_file: server.crt, key_file: server.key, client_allowed_sans: [prometheus]}": "would let other clients in",
	} {
		testnode.WriteFile(t, dir+"/web.yml", file)
		wantRefused(cause, flags...)
	}
}
