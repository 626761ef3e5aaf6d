package stats

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strconv"
	"unicode/utf8"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	defaultInterface = "eth0"
	// maxInterfaces keeps a pod that makes interfaces from outgrowing the node's reply.
	maxInterfaces = 64
)

type netInterface struct {
	name           string
	received, sent traffic
}

type traffic struct{ bytes, packets, errors, dropped uint64 }

// readInterfaces returns the counters of a running pod's own network namespace.
func (s source) readInterfaces(id string, buf *[]byte) []netInterface {
	if s.netDev == nil {
		return nil
	}
	data, err := s.netDev.Read(*buf)
	if err != nil {
		logUnreadable(err, id)
		return nil
	}
	*buf = data
	return parseNetDev(data)
}

// parseNetDev reads /proc/PID/net/dev. It leaves out loopback, and puts the
// default interface first.
func parseNetDev(data []byte) []netInterface {
	var all []netInterface
	for line := range bytes.Lines(data) {
		name, counters, ok := bytes.Cut(line, []byte(":"))
		name = bytes.TrimLeft(name, " ")
		if !ok || string(name) == "lo" {
			continue
		}
		var n [12]uint64 // eight columns of received, then the first four of sent
		columns := 0
		for field := range bytes.FieldsSeq(counters) {
			if columns < len(n) {
				n[columns], _ = strconv.ParseUint(string(field), 10, 64)
				columns++
			}
		}
		if columns < len(n) {
			continue
		}
		found := netInterface{string(name), traffic{n[0], n[1], n[2], n[3]}, traffic{n[8], n[9], n[10], n[11]}}
		// A name that is not UTF-8 would fail the whole reply. No real one has a colon.
		if !utf8.Valid(name) {
			found.name = "hex:" + hex.EncodeToString(name)
		}
		if found.name == defaultInterface {
			all = slices.Insert(all, 0, found)
		} else if len(all) < maxInterfaces {
			all = append(all, found)
		}
	}
	return all[:min(len(all), maxInterfaces)]
}

// networkUsage always sets the default interface, which the kubelet dereferences.
func networkUsage(interfaces []netInterface, at int64) *runtimeapi.NetworkUsage {
	if len(interfaces) == 0 {
		return nil
	}
	all := make([]*runtimeapi.NetworkInterfaceUsage, len(interfaces))
	for i, n := range interfaces {
		all[i] = &runtimeapi.NetworkInterfaceUsage{
			Name:     n.name,
			RxBytes:  &runtimeapi.UInt64Value{Value: n.received.bytes},
			RxErrors: &runtimeapi.UInt64Value{Value: n.received.errors},
			TxBytes:  &runtimeapi.UInt64Value{Value: n.sent.bytes},
			TxErrors: &runtimeapi.UInt64Value{Value: n.sent.errors},
		}
	}
	return &runtimeapi.NetworkUsage{Timestamp: at, DefaultInterface: all[0], Interfaces: all[1:]}
}
