//go:build integration

package integration

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestLogDriverOfTheOperatorGetsPodsOutput(t *testing.T) {
	syslog, err := net.Listen("tcp", "127.0.0.1:0")
	testnode.Must(t, err)
	defer syslog.Close()
	received := t.TempDir() + "/received"
	testnode.WriteFile(t, received, "")
	go func() {
		for conn, err := syslog.Accept(); err == nil; conn, err = syslog.Accept() {
			go func() {
				defer conn.Close()
				if line, err := bufio.NewReader(conn).ReadString('\n'); err == nil {
					testnode.WriteFile(t, received, line)
				}
			}()
		}
	}()
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{
		"log-driver": "syslog", "log-opts": map[string]string{"syslog-address": "tcp://" + syslog.Addr().String()},
	}})
	node.Shim.Use(t, "--pod-monitor=true")
	pod := node.NewPod(t)
	c := pod.Run(t, "app", "echo hello")
	testnode.Equal(t, "crictl logs", c.Output(t), "hello")
	testnode.Eventually(t, func() error {
		return testnode.Is("syslog has the line", strings.HasSuffix(testnode.ReadFile(t, received), " hello\n"), true)
	})
	testnode.Docker(t, "wait", c.ID)
	testnode.Equal(t, "docker logs", testnode.Docker(t, "logs", c.ID), "hello")

	// A server that goes down costs one attempt.
	testnode.Must(t, syslog.Close())
	testnode.Contains(t, "the error", fmt.Sprint(pod.Create(t, testnode.ContainerConfig("failed", "true")).TryStart(t)), "logging driver")
	testnode.Equal(t, "the next container's log", pod.Run(t, "next", "echo again").Output(t), "again")
}
