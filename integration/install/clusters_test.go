//go:build integration

package install

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// slowStart is how long a control plane may take under emulation.
const slowStart = 20 * time.Minute

// prepareForKubeadm gives the guest the programs and images that kubeadm would download, and returns Kubernetes' version.
// Its CoreDNS is too old for today's config, so the cluster has no DNS.
func prepareForKubeadm(t *testing.T) string {
	usual := testnode.Timeout
	testnode.Timeout = slowStart
	t.Cleanup(func() { testnode.Timeout = usual })
	version := sh(t, "kubeadm version --output=short | grep -o 'v[0-9.]*[0-9]'")
	sh(t, "cp -rT "+testnode.Tool("cluster-images", "registry")+" "+testnode.RegistryStore+`
		swapoff -a; modprobe br_netfilter
		ln -sf `+tools+`/{crictl,minikube}/bin/* /usr/local/bin
		images=$(kubeadm config images list --kubernetes-version `+version+`)
		tar -C `+tools+`/minikube -c bin/etcd | docker import --change 'ENV PATH=/bin' - $(grep etcd <<<"$images")
		docker pull registry.k8s.io/coredns/coredns:tested
		docker tag registry.k8s.io/coredns/coredns:tested $(grep coredns <<<"$images")`)
	return version
}

// wantAPod runs a build of this node, with no registry between.
func wantAPod(t *testing.T, kubectl string) {
	t.Helper()
	testnode.BuildImage(t, "my-app:dev", `CMD ["sh", "-c", "echo hello; sleep 86400"]`)
	testnode.Eventually(t, func() error {
		out, err := try(kubectl + " run my-app --image=my-app:dev --image-pull-policy=Never --overrides='{\"spec\": {\"tolerations\": [{\"operator\": \"Exists\"}]}}'")
		if strings.Contains(out, "already exists") {
			return nil
		}
		return errors.Join(err, testnode.Is("the reply", out, "pod/my-app created"))
	})
	testnode.Eventually(t, func() error {
		out, _ := try(kubectl + " logs my-app")
		return testnode.Is("the pod's log", out, "hello")
	})
	t.Log(run(t, kubectl+" get nodes,pods --all-namespaces --output=wide"))
}

func TestClusterOfKubeadm(t *testing.T) {
	version := prepareForKubeadm(t)
	flag := regexp.MustCompile(`--cri-socket=\S+\w`).FindString(run(t, oneFile+" setup --yes"))
	testnode.WriteFile(t, "/run/systemd/system/kubelet.service", `[Service]
Restart=always
RestartSec=5
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=`+tools+`/kubernetes/bin/kubelet $KUBELET_KUBEADM_ARGS --config=/var/lib/kubelet/config.yaml \
  --kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
`)
	t.Cleanup(func() {
		sh(t, "kubeadm reset --force "+flag+"; dockshim reset --force; rm /run/systemd/system/kubelet.service; systemctl daemon-reload")
	})
	run(t, "systemctl daemon-reload")
	run(t, "kubeadm init "+flag+" --kubernetes-version="+version+" --skip-phases=addon")
	wantAPod(t, "kubectl --kubeconfig=/etc/kubernetes/admin.conf")
	testnode.Contains(t, "another setup", run(t, "dockshim setup"), "Nothing to change.", "The kubelet needs no change")
}

func TestClusterOfMinikube(t *testing.T) {
	version := prepareForKubeadm(t)
	// minikube runs each command through sudo, even as root, and the guest has none.
	testnode.Must(t, os.WriteFile("/usr/bin/sudo", []byte("#!/bin/sh\nwhile [ \"${1#-}\" != \"$1\" ]; do shift; done\nexec env \"$@\"\n"), 0o755))
	cache := "/root/.minikube/cache/linux/amd64/" + version
	run(t, "mkdir -p "+cache+" && cp "+tools+"/kubernetes/bin/* "+cache+" && dpkg --install drop-in.deb && minikube config set WantUpdateNotification false")
	t.Cleanup(func() { sh(t, "minikube delete; dpkg --purge dockshim-cri-dockerd; "+oneFile+" reset --force") })
	t.Log(run(t, "minikube start --driver=none --container-runtime=docker --kubernetes-version="+version+
		" --cache-images=false --preload=false --install-addons=false --wait-timeout="+slowStart.String()))
	wantAPod(t, "kubectl")
	testnode.Contains(t, "the status", run(t, "cri-dockerd status"), "process: the trial passed")
	pauses := sh(t, "docker ps --format '{{.Names}}' --filter name=k8s_POD_")
	testnode.Contains(t, "the pause containers", pauses, "k8s_POD_kube-apiserver", "k8s_POD_etcd")
	testnode.Equal(t, "the pod has one", strings.Contains(pauses, "my-app"), false)
}
