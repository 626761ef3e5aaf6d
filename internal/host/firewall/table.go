package firewall

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

const (
	filter = "filter"
	// lockTimeoutSeconds bounds the wait for another program that is changing a legacy table.
	lockTimeoutSeconds = 5
)

// tableID names one of the kernel's four filter tables. A packet must pass those of both back ends, and
// dockerd may use another than the iptables on our PATH does.
type tableID struct{ ipv6, legacy bool }

var allTables = []tableID{{}, {legacy: true}, {ipv6: true}, {ipv6: true, legacy: true}}

// String is the name of the table's program.
func (id tableID) String() string {
	if id.legacy {
		return id.plainProgram() + "-legacy"
	}
	return id.plainProgram() + "-nft"
}

func (id tableID) plainProgram() string {
	if id.ipv6 {
		return "ip6tables"
	}
	return "iptables"
}

// program takes the plain name where a distribution ships only this back end, and has no other name for it.
func (id tableID) program() (string, error) {
	path, err := exec.LookPath(id.String())
	if err == nil {
		return path, nil
	}
	version, plainErr := exec.Command(id.plainProgram(), "--version").Output()
	if plainErr == nil && strings.Contains(string(version), "nf_tables") != id.legacy {
		return id.plainProgram(), nil
	}
	return "", err
}

// table is a filter table that the kernel has.
type table struct {
	tableID
	iptables *iptables.IPTables
}

// openTables opens those that exist. It returns those that it can, even with an error.
func openTables(existing fingerprints) (tables []table, errs error) {
	for _, id := range allTables {
		if existing[id] == "" {
			continue
		}
		t, err := openTable(id)
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s: %w", id, err))
			continue
		}
		tables = append(tables, t)
	}
	return tables, errs
}

func openTable(id tableID) (table, error) {
	program, err := id.program()
	if err != nil {
		return table{}, err
	}
	// The program decides the family.
	runner, err := iptables.New(iptables.Path(program), iptables.Timeout(lockTimeoutSeconds))
	return table{id, runner}, err
}

// chain holds each rule as iptables prints it, less the chain's name.
type chain struct {
	drops bool // By its policy.
	rules []string
}

func (t table) read(name string) (chain, error) {
	lines, err := t.iptables.List(filter, name)
	c := chain{drops: slices.Contains(lines, "-P "+name+" DROP")}
	for _, line := range lines {
		if rule, ok := strings.CutPrefix(line, "-A "+name); ok {
			c.rules = append(c.rules, strings.TrimSpace(rule))
		}
	}
	return c, err
}

func (t table) has(chain string) (bool, error) { return t.iptables.ChainExists(filter, chain) }

// install gives our chain these rules, and has FORWARD jump to it last. Traffic that may pass both before and
// after is never cut.
func (t table) install(rules []string, forward chain) error {
	exists, err := t.has(ownChain)
	if err == nil && !exists {
		err = t.iptables.NewChain(filter, ownChain)
	}
	if err != nil {
		return err
	}
	if err := t.setRules(rules); err != nil {
		return err
	}
	others := forward.rules
	if last := len(others) - 1; last >= 0 && others[last] == jump {
		others = others[:last]
	} else {
		err = t.iptables.Append(filter, forwardChain, strings.Fields(jump)...)
	}
	if err != nil {
		return err
	}
	return t.deleteJumps(others)
}

// setRules leaves alone the rules that are already right.
func (t table) setRules(wanted []string) error {
	own, err := t.read(ownChain)
	for i, rules := 0, own.rules; err == nil && !slices.Equal(rules, wanted); {
		switch {
		case i < len(rules) && !slices.Contains(wanted[i:], rules[i]):
			err = t.iptables.DeleteById(filter, ownChain, i+1)
			rules = slices.Delete(rules, i, i+1)
		case i == len(rules) || rules[i] != wanted[i]:
			err = t.iptables.Insert(filter, ownChain, i+1, strings.Fields(wanted[i])...)
			rules = slices.Insert(rules, i, wanted[i])
		default:
			i++
		}
	}
	return err
}

// deleteJumps deletes, from the top of FORWARD, as many jumps as these rules have. It doesn't go by position,
// since others change that chain too.
func (t table) deleteJumps(rules []string) error {
	for _, rule := range rules {
		if rule != jump {
			continue
		}
		if err := t.iptables.Delete(filter, forwardChain, strings.Fields(jump)...); err != nil {
			return err
		}
	}
	return nil
}

func (t table) uninstall() error {
	exists, err := t.has(ownChain)
	if err != nil || !exists {
		return err
	}
	forward, err := t.read(forwardChain)
	if err != nil {
		return err
	}
	if err := t.deleteJumps(forward.rules); err != nil {
		return err
	}
	return t.iptables.ClearAndDeleteChain(filter, ownChain)
}
