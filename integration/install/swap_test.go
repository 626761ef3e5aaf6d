//go:build integration

package install

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const realCRIDockerd = "real-cri-dockerd"

// staticPods is a kubelet under systemd, whose unit requires cri-dockerd's. Only the first pod has the node's network.
type staticPods struct{ dir string }

func (s staticPods) add(t *testing.T, name string) {
	testnode.WriteFile(t, s.dir+"/pods/"+name+".yaml", fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  hostNetwork: %t
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: "%s", command: [sleep, "86400"]}]`, name, name == "first", testnode.Busybox))
}

// await waits for so many pods, and describes every container that Docker has of the first two.
func (staticPods) await(t *testing.T, count int) string {
	t.Helper()
	testnode.Eventually(t, func() error {
		// It is the kubelet's own view, so it has asked the runtime.
		page, _ := try("curl -sS 127.0.0.1:10255/pods")
		return testnode.Is("the running pods", strings.Count(page, `"phase":"Running"`), count)
	})
	return sh(t, "docker ps --all --quiet --filter name=_first- --filter name=_second- | xargs docker inspect --format '{{.Name}} {{.State.Pid}}' | sort")
}

// wantUnharmed has the kubelet run and remove another pod, by which time it would have replaced any that it meant to.
func (s staticPods) wantUnharmed(t *testing.T, before string) {
	t.Helper()
	name := fmt.Sprint("later", time.Now().Unix())
	s.add(t, name)
	s.await(t, 3)
	testnode.Must(t, os.Remove(s.dir+"/pods/"+name+".yaml"))
	wantSame(t, "the list of containers", s.await(t, 2), before)
}

func startKubelet(t *testing.T, requires string) staticPods {
	s := staticPods{t.TempDir()}
	s.add(t, "first")
	s.add(t, "second")
	testnode.WriteFile(t, s.dir+"/kubelet.yaml", `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://`+criDockerdSocket+`
cgroupDriver: systemd
fileCheckFrequency: 2s
staticPodPath: `+s.dir+`/pods
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
readOnlyPort: 10255
failSwapOn: false
`)
	testnode.WriteFile(t, "/run/systemd/system/kubelet.service", "[Unit]\n"+requires+"\n[Service]\nRestart=always\nExecStart="+tools+"/kubernetes/bin/kubelet --config="+s.dir+"/kubelet.yaml\n")
	run(t, "systemctl daemon-reload && systemctl start kubelet")
	t.Cleanup(func() {
		sh(t, "systemctl stop kubelet; crictl -t 2m -r unix://"+criDockerdSocket+" -i unix://"+criDockerdSocket+" rmp --all --force")
	})
	return s
}

// isDockshim tells who has cri-dockerd's socket: only dockshim has a status.
func isDockshim() bool {
	_, err := try(oneFile + " status --container-runtime-endpoint=" + criDockerdSocket)
	return err == nil
}

func TestSwap(t *testing.T) {
	for _, i := range []installer{kubespray, minikube} {
		t.Run(i.name, func(t *testing.T) {
			i.install(t, realCRIDockerd)
			pods := startKubelet(t, "Requires="+i.unit+".service")
			containers, kubelet, before := pods.await(t, 2), property(t, "kubelet", "MainPID"), files(t)
			testnode.Equal(t, "the containers, with the pause containers,", strings.Count(containers, "/k8s_"), 4)
			wantBack := func(out string, words ...string) {
				t.Helper()
				testnode.Contains(t, "the output", out, append(words, "cri-dockerd is back")...)
				testnode.Equal(t, "dockshim has the socket", isDockshim(), false)
				pods.wantUnharmed(t, containers)
			}

			if i.name == kubespray.name {
				out, _ := try(oneFile + " setup --yes --streaming-bind-addr=203.0.113.1")
				wantBack(out, "cannot assign requested address")
				// This dockshim starts, and then fails a check.
				sh(t, "install -D /bin/false /opt/plugins/10-broken; mkdir -p /opt/conf/10-broken.conf")
				out, _ = try(oneFile + " setup --yes --nri-plugin-dir=/opt/plugins --nri-plugin-config-dir=/opt/conf")
				wantBack(out, "pods could not run", "nri")
				sh(t, "rm -r /opt/plugins /opt/conf")
			} else {
				wantBack(killAt(t, "Start dockshim", 0, syscall.SIGHUP))
				killAt(t, "Start dockshim", 0, syscall.SIGKILL)
				run(t, "dockshim reset")
				pods.wantUnharmed(t, containers)
				killAt(t, "Stop cri-dockerd", 0, syscall.SIGKILL)
				killAt(t, "Start dockshim", time.Second, syscall.SIGKILL)
				killAt(t, "Give dockshim", 500*time.Millisecond, syscall.SIGKILL)
			}

			out := run(t, oneFile+" setup --yes")
			t.Log(out)
			testnode.Contains(t, "the output", out, "The kubelet needs no change", "host-network pods in kube-system")
			testnode.Equal(t, "dockshim has the socket", isDockshim(), true)
			pods.wantUnharmed(t, containers)
			testnode.Equal(t, "the kubelet", property(t, "kubelet", "MainPID"), kubelet)
			testnode.Contains(t, "another run", run(t, "dockshim setup"), "Nothing to change.")

			// As at a boot, the kubelet's unit asks for cri-dockerd's.
			run(t, "systemctl stop kubelet && systemctl start kubelet "+i.units())
			testnode.Equal(t, "cri-dockerd", property(t, i.unit, "ActiveState"), "inactive")
			pods.wantUnharmed(t, containers)

			run(t, "systemctl stop kubelet && dockshim reset --force")
			testnode.Equal(t, "cri-dockerd, after a reset,", property(t, i.unit, "ActiveState"), "active")
			wantSame(t, "after a reset, the node", files(t), before)
			run(t, "systemctl start kubelet")
			pods.await(t, 2)
		})
	}
}

func TestSwapByThePackage(t *testing.T) {
	// The scripts do what Debian's helpers add to a package with units.
	root := t.TempDir()
	packaged := minikube
	packaged.dropInFlags = ""
	packaged.write(t, realCRIDockerd, root, "/usr/lib/systemd/system")
	for name, text := range map[string]string{
		"control":  "Package: cri-dockerd\nVersion: 0.4.0\nArchitecture: amd64\nMaintainer: The dockshim project\nDescription: A stand-in\n",
		"postinst": "#!/bin/sh\nsystemctl daemon-reload; systemctl enable --now " + packaged.units() + "\n",
		"prerm":    "#!/bin/sh\nsystemctl stop " + packaged.units() + "\n",
		"postrm":   "#!/bin/sh\n[ $1 != remove ] || systemctl mask " + packaged.units() + "\n",
	} {
		testnode.WriteFile(t, root+"/DEBIAN/"+name, text)
	}
	run(t, "chmod -R 755 "+root+" && dpkg-deb -Znone --build "+root+" /root/old.deb && dpkg --install /root/old.deb")
	t.Cleanup(func() { sh(t, "dpkg --purge dockshim-cri-dockerd cri-dockerd; "+oneFile+" reset") })
	pods := startKubelet(t, "")
	containers := pods.await(t, 2)

	for _, why := range []string{"in cri-dockerd's place", "as an upgrade"} {
		daemon := property(t, "cri-docker", "MainPID")
		run(t, "dpkg --install drop-in.deb")
		testnode.Equal(t, "a new dockshim runs "+why, isDockshim() && property(t, "cri-docker", "MainPID") != daemon, true)
		pods.wantUnharmed(t, containers)
	}
	testnode.Equal(t, "the units", sh(t, "systemctl is-enabled "+packaged.units()), "enabled\nenabled")
	testnode.Contains(t, "doctor", run(t, "dockshim doctor"), "the trial passed")
}
