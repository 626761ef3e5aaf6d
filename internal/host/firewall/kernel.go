package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// fingerprints change with the rules that concern us. That of a table which doesn't exist is empty.
// Taking them runs no program. It also makes no table, as a mere listing with iptables-legacy would.
type fingerprints map[tableID]string

// kernel takes fingerprints. It keeps its socket, since closing one waits for other programs' changes.
type kernel struct{ nftables *netlink.Conn }

func (k *kernel) close() {
	if k.nftables != nil {
		_ = k.nftables.Close()
		k.nftables = nil
	}
}

// fingerprints returns those that it can, even with an error.
func (k *kernel) fingerprints() (fingerprints, error) {
	all := fingerprints{}
	var errs error
	for _, id := range allTables {
		take := k.nftFingerprint
		if id.legacy {
			take = legacyFingerprint
		}
		fingerprint, err := take(id.ipv6)
		if err != nil {
			k.close() // Part of a reply may be left in it.
			errs = errors.Join(errs, fmt.Errorf("read the filter table of %s: %w", id, err))
			continue
		}
		all[id] = fingerprint
	}
	return all, errs
}

// nftFingerprint is FORWARD's policy, and the handles of rules: the kernel gives each new rule a new one.
func (k *kernel) nftFingerprint(ipv6 bool) (string, error) {
	chains, err := k.ask(ipv6, unix.NFT_MSG_GETCHAIN, 0, map[uint16]string{unix.NFTA_CHAIN_TABLE: filter, unix.NFTA_CHAIN_NAME: forwardChain})
	// The last two are how a kernel without nftables answers.
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	values := [][][]byte{attribute(chains, unix.NFTA_CHAIN_POLICY)}
	for _, name := range []string{forwardChain, ownChain, dockerForwardChain} {
		rules, err := k.ask(ipv6, unix.NFT_MSG_GETRULE, netlink.Dump, map[uint16]string{unix.NFTA_RULE_TABLE: filter, unix.NFTA_RULE_CHAIN: name})
		if err != nil {
			return "", err
		}
		values = append(values, attribute(rules, unix.NFTA_RULE_HANDLE))
	}
	return fmt.Sprint(values), nil
}

// nfgenmsgSize is that of the header before a message's attributes. Its first byte is the family.
const nfgenmsgSize = 4

func (k *kernel) ask(ipv6 bool, request netlink.HeaderType, flags netlink.HeaderFlags, names map[uint16]string) (_ []netlink.Message, err error) {
	if k.nftables == nil {
		if k.nftables, err = netlink.Dial(unix.NETLINK_NETFILTER, nil); err != nil {
			return nil, err
		}
	}
	header := [nfgenmsgSize]byte{unix.NFPROTO_IPV4}
	if ipv6 {
		header[0] = unix.NFPROTO_IPV6
	}
	encoder := netlink.NewAttributeEncoder()
	for kind, name := range names {
		encoder.String(kind, name)
	}
	attributes, err := encoder.Encode()
	if err != nil {
		return nil, err
	}
	return k.nftables.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | request, Flags: netlink.Request | flags},
		Data:   append(header[:], attributes...),
	})
}

// attribute returns the values of one attribute in each message.
func attribute(messages []netlink.Message, kind uint16) (values [][]byte) {
	for _, message := range messages {
		decoder, err := netlink.NewAttributeDecoder(message.Data[min(nfgenmsgSize, len(message.Data)):])
		for err == nil && decoder.Next() {
			if decoder.Type() == kind {
				values = append(values, decoder.Bytes())
			}
		}
	}
	return values
}

// The legacy tables' interface, from linux/netfilter_ipv4/ip_tables.h and its IPv6 twin, on 64-bit machines.
const (
	getInfo, infoSize, infoEntriesSizeAt         = 64, 84, 80
	getEntries, entriesHeaderSize, entriesSizeAt = 65, 40, 32
	countersSize                                 = 16
)

type legacyFamily struct {
	names         string
	domain, level int
	// nextAt and countersAt are offsets in an entry: of its length, and of its packet and byte counts.
	nextAt, countersAt int
}

var (
	legacyIPv4 = legacyFamily{"/proc/thread-self/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 90, 96}
	legacyIPv6 = legacyFamily{"/proc/thread-self/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 142, 152}
)

// legacyFingerprint is the whole table, without its counters.
func legacyFingerprint(ipv6 bool) (string, error) {
	family := legacyIPv4
	if ipv6 {
		family = legacyIPv6
	}
	names, err := os.ReadFile(family.names)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	} else if !slices.Contains(strings.Fields(string(names)), filter) {
		return "", nil
	}
	entries, err := family.entries()
	for errors.Is(err, unix.EAGAIN) { // The table changed between the two questions.
		entries, err = family.entries()
	}
	for rest := entries; len(rest) >= family.countersAt+countersSize; {
		clear(rest[family.countersAt:][:countersSize])
		rest = rest[binary.NativeEndian.Uint16(rest[family.nextAt:]):]
	}
	return string(entries), err
}

func (f legacyFamily) entries() ([]byte, error) {
	socket, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	get := func(option int, buffer []byte) error {
		copy(buffer, filter)
		length := uint32(len(buffer))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(f.level), uintptr(option),
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&length)), 0)
		if errno != 0 {
			return errno
		}
		return nil
	}
	info := make([]byte, infoSize)
	if err := get(getInfo, info); err != nil {
		return nil, err
	}
	size := binary.NativeEndian.Uint32(info[infoEntriesSizeAt:])
	reply := make([]byte, entriesHeaderSize+size)
	binary.NativeEndian.PutUint32(reply[entriesSizeAt:], size)
	if err := get(getEntries, reply); err != nil {
		return nil, err
	}
	return reply[entriesHeaderSize:], nil
}
