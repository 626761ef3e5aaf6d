package translate

import (
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// CRI spells SIGRTMIN+1 as SIGNAL_SIGRTMINPLUS1. Its numbers are not the kernel's.
const signalPrefix = "SIGNAL_"

var (
	wordsToSigns = strings.NewReplacer("PLUS", "+", "MINUS", "-", signalPrefix, "")
	signsToWords = strings.NewReplacer("+", "PLUS", "-", "MINUS")
)

// signalToDocker returns nothing for the default, which leaves the image's STOPSIGNAL in force.
func signalToDocker(signal runtimeapi.Signal) string {
	if signal == runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT {
		return ""
	}
	return wordsToSigns.Replace(signal.String())
}

// signalFromDocker takes any spelling that STOPSIGNAL allows.
func signalFromDocker(name string) runtimeapi.Signal {
	if name == "" {
		return runtimeapi.Signal_SIGNAL_SIGTERM
	}
	if number, err := strconv.Atoi(name); err == nil {
		name = unix.SignalName(unix.Signal(number))
	}
	name = strings.TrimPrefix(strings.ToUpper(name), "SIG")
	return runtimeapi.Signal(runtimeapi.Signal_value[signalPrefix+"SIG"+signsToWords.Replace(name)])
}

// graceAnnotation holds the pod's terminationGracePeriodSeconds. The kubelet puts it on each container.
const graceAnnotation = "io.kubernetes.pod.terminationGracePeriod"

// gracePeriod is how long Docker waits when it stops a container of its own accord, as when dockerd stops.
// It is nil, for Docker's ten seconds, if the request doesn't tell.
func gracePeriod(config *runtimeapi.ContainerConfig) *int {
	seconds, err := strconv.ParseUint(config.GetAnnotations()[graceAnnotation], 10, 64)
	if err != nil {
		return nil
	}
	return new(int(min(seconds, math.MaxInt32)))
}
