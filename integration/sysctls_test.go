//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestPingGroupsAreThoseOfThePodsUserNamespace(t *testing.T) {
	withHolderProcesses(t)
	for _, name := range []string{"net.ipv4.ping_group_range", "net/ipv4/ping_group_range"} {
		config := testnode.WithOwnUsers(testnode.PodConfig(t), podRoot)
		config.Linux.Sysctls = map[string]string{name: "0 65535", "net.ipv4.conf.eth0.arp_ignore": "2"}
		pod := node.RunPod(t, config)
		got := pod.Start(t, inPod(pod, "app", "cd /proc/sys/net/ipv4; echo $(cat ping_group_range conf/eth0/arp_ignore)")).Output(t)
		testnode.Equal(t, name, got, "0 65535 2")
	}
	config := testnode.WithOwnUsers(testnode.PodConfig(t), podRoot)
	config.Linux.Sysctls = map[string]string{"net.ipv4.ping_group_range": "0 65536"}
	_, err := node.TryRunPod(t, config, "")
	testnode.Contains(t, "the error for a group that the pod lacks", fmt.Sprint(err), "ping_group_range")
}

func TestSysctlsSpelledWithSlashes(t *testing.T) {
	// The add-on gives the pod an interface with a dot in its name.
	installAddOn(t, "#!/bin/sh\n[ $CNI_COMMAND != ADD ] || nsenter --net=$CNI_NETNS ip link add eth0.7 type veth peer name eth0.8\nexec /opt/cni/bin/tuning\n")
	const files = "kernel/shm_rmid_forced kernel/domainname fs/mqueue/msg_max net/core/somaxconn net/ipv4/conf/eth0.7/arp_ignore net/ipv4/conf/eth0.8/arp_ignore"
	for _, holder := range []string{"process", "pause"} {
		t.Run(holder, func(t *testing.T) {
			node.Shim.Use(t, "--pod-holder="+holder)
			config := testnode.PodConfig(t)
			config.Linux.Sysctls = map[string]string{
				"kernel/shm_rmid_forced": "1", "kernel/domainname": "example.org", "fs/mqueue/msg_max": "21", "net/core/somaxconn": "601",
				"net/ipv4/conf/eth0.7/arp_ignore": "2", "net.ipv4.conf.eth0/8.arp_ignore": "3",
			}
			got := outputOf(t, node.RunPod(t, config), "app", "cd /proc/sys; echo $(cat "+files+")", nil)
			testnode.Equal(t, files, got, "1 example.org 21 601 2 3")

			// The kernel refuses the value, so that a fault here can't change the machine.
			for _, name := range []string{"vm/swappiness", "net/../vm/swappiness", "fs/mqueue/../file-max"} {
				config = testnode.PodConfig(t)
				config.Linux.Sysctls = map[string]string{name: "x"}
				_, err := node.TryRunPod(t, config, "")
				if err == nil || strings.Contains(err.Error(), "write ") {
					t.Errorf("%s: got %v, want it refused before any write", name, err)
				}
			}
			config.Linux.Sysctls = map[string]string{"kernel/msgmax": "4096", "kernel.msgmax": "8192"}
			_, err := node.TryRunPod(t, config, "")
			testnode.WantCode(t, err, codes.InvalidArgument, "kernel/msgmax", "another value")
		})
	}
}
