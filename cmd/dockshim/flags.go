//go:build linux

package main

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/admin/doctor"
	"github.com/dockshim/dockshim/internal/admin/setup"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/runtimecm"
	"github.com/dockshim/dockshim/shim"
)

// defaultDockerTimeout ends a call just before the kubelet would give up on it.
const defaultDockerTimeout = 2*time.Minute - time.Second

// options are the settings, from the command line and from files.
type options struct {
	configFile string
	endpoint   string
	shim       shim.Config
	manager    runtimecm.Config
	holder     choice
	podMonitor bool
	failSwapOn bool
	monitoring monitoring
	nri        nriOptions
	legacy     legacyOptions
}

// addFlags spells each flag as cri-dockerd does, where it has one.
func (o *options) addFlags(command *cobra.Command, socket string) {
	// These describe the node, so the subcommands take them too.
	flags := command.PersistentFlags()
	flags.StringVar(&o.configFile, "config", setup.ConfigFile, "A YAML file whose keys are the names of flags; a flag wins over it")
	flags.StringVar(&o.endpoint, "container-runtime-endpoint", "unix://"+socket, "The CRI socket, or fd:// for the one that systemd passes")
	flags.StringVar(&o.shim.DockerEndpoint, "docker-endpoint", "unix:///var/run/docker.sock", "Docker's socket")
	flags.StringVar(&o.shim.PauseImage, "pod-infra-container-image", "registry.k8s.io/pause:3.10.1",
		"The image of pause containers. With this flag, host-network pods in kube-system get one; without it, the newest version on the node will do")
	o.holder = choose("kind", doctor.ProcessHolder, doctor.PauseHolder)
	flags.Var(&o.holder, "pod-holder", "What holds a new pod's namespaces: process, where pods get a monitor, or pause for a pause container")
	flags.BoolVar(&o.podMonitor, "pod-monitor", true, "Run each new pod's containers under a monitor; false leaves them to Docker alone, with a pause container")
	flags.StringVar(&o.shim.CNIConfDir, "cni-conf-dir", "/etc/cni/net.d", "The folder of CNI configs; the first by name is used")
	flags.StringSliceVar(&o.shim.RuntimeCNIConfDirs, "runtime-cni-conf-dirs", nil, "Other such folders for the pods of some RuntimeClass handlers, each as HANDLER=FOLDER")
	flags.StringSliceVar(&o.shim.CgroupWritable, "cgroup-writable", nil, "The handlers whose containers may make cgroups below their own, on cgroup v2")
	flags.StringSliceVar(&o.shim.CNIBinDirs, "cni-bin-dir", []string{"/opt/cni/bin", "/usr/lib/cni"}, "The folders of CNI plugins")
	flags.StringVar(&o.shim.Verifiers.Dir, "image-verifier-bin-dir", "/opt/containerd/image-verifier/bin", "The folder of image verifiers; if it has any, only images that pass them all may run")
	flags.BoolVar(&o.shim.PodForwarding, "pod-forwarding", true, "Where Docker has the firewall drop forwarded traffic, let through for pods what Docker does for its own containers")

	flags = command.Flags()
	flags.StringVar(&o.shim.CNICacheDir, "cni-cache-dir", "/var/lib/cni/cache", "The folder of CNI's cached results")
	flags.StringVar(&o.shim.PodCIDR, "pod-cidr", "", "The node's pod CIDRs, until the kubelet names them")
	flags.StringVar(&o.shim.StateDir, "state-dir", "/var/lib/dockshim", "The folder of dockshim's records")
	flags.StringSliceVar(&o.shim.PinnedImages, "pinned-images", nil, "Names, ids or patterns of images that garbage collection must spare, though dockshim pulled them")
	flags.BoolVar(&o.shim.CollectAllImages, "collect-all-images", false, "Let the kubelet collect every unused image, and not only those that dockshim pulled")
	flags.BoolVar(&o.shim.PreferLocalImages, "prefer-local-images", false, "Answer the pull of a name that was built or loaded on this node with that image")
	flags.BoolVar(&o.shim.UseDockerLogin, "use-docker-login", false, "Pull with root's Docker login where the kubelet sends no credentials; every pod gains that access")
	flags.DurationVar(&o.shim.Verifiers.Timeout, "per-verifier-timeout", 10*time.Second, "The time that each image verifier has for its verdict")
	flags.StringSliceVar(&o.shim.UnverifiedImages, "unverified-images", nil, "Names, ids or patterns of images on the node, such as local builds, that may run though no verifier has passed them")
	flags.DurationVar(&o.shim.PullProgressDeadline, "image-pull-progress-deadline", time.Minute, "Cancel a pull whose download stalls for this long; 0 never does")
	flags.DurationVar(&o.shim.DockerTimeout, "runtime-request-timeout", defaultDockerTimeout, "The time limit of a call to Docker, but for pulls, streams and grace periods")
	flags.StringVar(&o.shim.StreamingAddr, "streaming-bind-addr", "127.0.0.1", "The address, and perhaps port, of exec, attach and port-forward streams")
	o.shim.DockerLogSize = 100 * units.MiB
	flags.Var((*byteSize)(&o.shim.DockerLogSize), "docker-log-size",
		"The bound on Docker's own copy of each container's log, which most often takes two fifths of this")

	flags.BoolVar(&o.shim.DeviceOwnership, "device-ownership-from-security-context", false, "Give a container's devices to its runAsUser and runAsGroup")
	flags.StringVar(&o.shim.BlockIO.File, "blockio-config-file", "", "A YAML file of block I/O classes, which annotations and NRI plugins can name")
	flags.BoolVar(&o.shim.BlockIO.IgnoreNotEnabledErrors, "ignore-blockio-not-enabled-errors", false, "Without that file, run a container whose annotations name a class, and don't refuse it")

	flags.StringVar(&o.manager.Cgroup, "runtime-cgroups", "", "Keep dockerd, its containerd and their helpers in this cgroup, such as /system.slice/docker.service")
	flags.StringVar(&o.manager.MemoryLimit, "runtime-cgroups-memory-limit", "", "The memory limit of that cgroup: a size such as 2GiB, or a share of RAM such as 70%")
	flags.BoolVar(&o.failSwapOn, "fail-swap-on", false, "Refuse to start on a host with swap")

	flags.BoolVar(&o.shim.CAdvisorRecords, "cadvisor-records", true, "Keep the records in containerd by which the kubelet's metrics name pods and containers; false removes them")
	flags.StringVar(&o.monitoring.metricsAddr, "metrics-bind-addr", "", "Serve Prometheus metrics, /healthz and /readyz at this port of loopback, or this host:port")
	flags.StringVar(&o.monitoring.webConfig, "metrics-web-config-file", "", "A Prometheus web config file that gives that endpoint TLS and authentication; without one it has neither")
	flags.StringVar(&o.monitoring.pprofAddr, "pprof-bind-addr", "", "Serve Go's profiles at this port of loopback, or this host:port, without authentication")
	flags.StringVar(&o.monitoring.tracing.Endpoint, "otlp-endpoint", "", "Send OpenTelemetry traces to the OTLP receiver at this URL; it outranks OTEL_EXPORTER_OTLP_ENDPOINT")
	flags.StringVar(&o.monitoring.tracing.Protocol, "otlp-protocol", "", "Send them by http/protobuf, the default, or by grpc; it outranks OTEL_EXPORTER_OTLP_PROTOCOL")

	o.nri.addFlags(command)

	logging := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.VarP(verbosity{logging.Lookup("v").Value}, "v", "v", "Log more: 2 adds each failed call, and 4 every call")
	o.legacy.addFlags(flags, &o.shim, logging)
}

// settle completes the daemon's settings, once the command line has been read.
func (o *options) settle(flags *pflag.FlagSet) error {
	overridden, err := o.readFiles(flags)
	if err != nil {
		return err
	} else if err := o.legacy.apply(flags); err != nil {
		return err
	}
	for _, s := range overridden {
		klog.InfoS("A flag wins over the config file", "flag", s.name, "setting", s.origin)
	}
	o.chooseHolder(flags)
	return nil
}

// chooseHolder lets --pod-holder outrank --pod-infra-container-image, which then only names the image to fall back on.
func (o *options) chooseHolder(flags *pflag.FlagSet) {
	o.shim.AnyPauseVersion = !flags.Changed("pod-infra-container-image")
	if !o.podMonitor {
		o.shim.NoMonitor = "--pod-monitor=false asks for no monitor"
	}
	if o.holder.value == doctor.PauseHolder {
		o.shim.PausePods = pod.PauseForAll
	} else if !o.shim.AnyPauseVersion && !flags.Changed("pod-holder") {
		o.shim.PausePods = pod.PauseForSystem
	}
}

// choice is a flag that takes one of a few words.
type choice struct {
	kind, value string
	words       []string
}

// choose makes the first word the default.
func choose(kind string, words ...string) choice {
	return choice{kind: kind, value: words[0], words: words}
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return c.kind }

func (c *choice) Set(text string) error {
	if !slices.Contains(c.words, text) {
		return errors.New("want " + strings.Join(c.words, " or "))
	}
	c.value = text
	return nil
}

type verbosity struct{ flag.Value }

func (verbosity) Type() string { return "level" }

// byteSize is a flag such as 100MiB.
type byteSize int64

func (s *byteSize) String() string { return units.BytesSize(float64(*s)) }

func (*byteSize) Type() string { return "size" }

func (s *byteSize) Set(text string) error {
	if strings.HasSuffix(text, "i") {
		text += "B" // As Kubernetes writes it.
	}
	bytes, err := units.RAMInBytes(text)
	*s = byteSize(bytes)
	return err
}
