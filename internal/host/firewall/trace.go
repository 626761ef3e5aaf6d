package firewall

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

// Verdict is what one table does to a new connection from a pod to the outside.
type Verdict struct {
	Table string // The name of its program.
	IPv6  bool
	// Accepted is false if the connection ends at a DROP or a REJECT. Unsure means that a rule which depends on
	// more than is known, such as an address, may accept it first.
	Accepted, Unsure bool
	// Rule is the one that decides, as iptables prints it. It is empty if the policy does.
	Rule string
}

// Trace follows a pod's connection through each table. The bridge is the zero value for a network that has none.
// It returns the verdicts that it can, even with an error.
func Trace(bridge Bridge) (verdicts []Verdict, errs error) {
	tables, errs := existingTables()
	for _, t := range tables {
		verdict, err := trace(t.read, bridge)
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s: %w", t, err))
			continue
		}
		verdict.Table, verdict.IPv6 = t.String(), t.ipv6
		verdicts = append(verdicts, verdict)
	}
	return verdicts, errs
}

func trace(read func(name string) (chain, error), bridge Bridge) (Verdict, error) {
	forward, err := read(forwardChain)
	if err != nil {
		return Verdict{}, err
	}
	t := tracer{read: read, bridge: bridge, seen: map[string]bool{}}
	decided, err := t.follow(forwardChain, forward, true)
	if !decided {
		t.verdict.Accepted = !forward.drops
	}
	return t.verdict, err
}

type tracer struct {
	read    func(name string) (chain, error)
	bridge  Bridge
	seen    map[string]bool
	verdict Verdict
}

// follow reports whether a chain decides. Sure means that the connection is known to get there.
func (t *tracer) follow(name string, c chain, sure bool) (decided bool, _ error) {
	for _, text := range c.rules {
		r := parseRule(text)
		possible, certain := r.matches(t.bridge)
		certain = certain && sure
		switch {
		case !possible:
		case r.target == "ACCEPT" && !certain:
			t.verdict.Unsure = true
		case r.target == "ACCEPT" || r.target == "DROP" || r.target == "REJECT":
			if certain {
				t.verdict.Accepted, t.verdict.Rule = r.target == "ACCEPT", "-A "+name+" "+text
				return true, nil
			}
		case r.target == "RETURN":
			if certain {
				return false, nil
			}
			// Our own RETURN rules are for Docker's networks, which are not the outside.
			sure = sure && name == ownChain
		default:
			decided, err := t.enter(r.target, certain)
			if decided || err != nil {
				return decided, err
			}
		}
	}
	return false, nil
}

// passiveTargets decide nothing about a connection to the outside. The two chains accept only those to a
// Service, and to Docker's published ports.
var passiveTargets = []string{"", "LOG", "NFLOG", "MARK", "CONNMARK", "TCPMSS", "KUBE-FORWARD", dockerChain}

func (t *tracer) enter(target string, sure bool) (decided bool, _ error) {
	if slices.Contains(passiveTargets, target) || t.seen[target] && !sure {
		return false, nil
	}
	t.seen[target] = true
	c, err := t.read(target)
	if failure, ok := errors.AsType[*iptables.Error](err); ok && failure.ExitStatus() == 1 { // It is no chain, and may do anything, as NFQUEUE does.
		t.verdict.Unsure = true
		return false, nil
	} else if err != nil {
		return false, err
	}
	return t.follow(target, c, sure)
}

// rule is a rule's target, and the words of its conditions.
type rule struct {
	conditions []string
	target     string
}

// remarks are the parts of a rule that are no condition.
var remarks = regexp.MustCompile(`--comment ("(\\.|[^"\\])*"|\S+)|(^| )-m \S+`)

func parseRule(text string) rule {
	words := strings.Fields(remarks.ReplaceAllString(text, ""))
	i := slices.IndexFunc(words, func(word string) bool { return word == "-j" || word == "-g" })
	if i < 0 || i+1 == len(words) {
		return rule{}
	}
	return rule{conditions: words[:i], target: words[i+1]}
}

// dockersBridge matches the names that Docker chooses itself.
var dockersBridge = regexp.MustCompile(`^(docker0|docker_gwbridge|br-[0-9a-f]{12})$`)

// matches says whether a rule can match a pod's new connection to the outside, and whether it must.
func (r rule) matches(bridge Bridge) (possible, certain bool) {
	in, out := bridge.Gateway, ""
	if in == "" {
		in, out = bridge.Name, bridge.Name
	}
	certain = true
	for words := r.conditions; len(words) > 0; {
		negated := words[0] == "!"
		if negated {
			words = words[1:]
		}
		if len(words) < 2 {
			return true, false
		}
		var holds bool
		switch option, value := words[0], words[1]; {
		case option == "-i" && in != "":
			holds = isInterface(value, in)
		case option == "-o" && out != "":
			holds = isInterface(value, out)
		case (option == "-i" || option == "-o") && (value == in || dockersBridge.MatchString(value)):
		case option == "--ctstate" || option == "--state":
			holds = slices.Contains(strings.Split(value, ","), "NEW")
		case option == "--physdev-in" && value == "veth+":
			holds = true
		default:
			certain, words = false, words[1:]
			continue
		}
		if holds == negated {
			return false, false
		}
		words = words[2:]
	}
	return true, certain
}

func isInterface(pattern, name string) bool {
	prefix, wild := strings.CutSuffix(pattern, "+")
	return pattern == name || wild && strings.HasPrefix(name, prefix)
}
