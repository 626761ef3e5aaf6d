//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/mattn/go-shellwords"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/dockshim/dockshim/internal/host/textfile"
)

// environmentFile is where dockshim.service gets DOCKSHIM_FLAGS.
const environmentFile = "/etc/default/dockshim"

// commandsOnly are the flags that are no settings.
var commandsOnly = []string{"help", "version", "buildinfo"}

// setting is a flag that comes from somewhere other than the command line.
type setting struct {
	name   string
	values []string
	origin string // A file and a line, for errors.
}

// readFiles sets each flag that the command line has not: first from environmentFile, and then from the config file.
// It returns the settings that lost to an earlier one.
func (o *options) readFiles(flags *pflag.FlagSet) (overridden []setting, _ error) {
	settings, err := readEnvironmentFile(flags, environmentFile, os.Getenv("DOCKSHIM_FLAGS"))
	if err != nil {
		return nil, err
	} else if _, err := o.apply(flags, settings); err != nil {
		return nil, err
	}
	settings, err = readConfig(flags, o.configFile)
	if errors.Is(err, fs.ErrNotExist) && !flags.Changed("config") {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return o.apply(flags, settings)
}

func (o *options) apply(flags *pflag.FlagSet, settings []setting) (overridden []setting, _ error) {
	var applied []setting
	for _, s := range settings {
		if flags.Changed(s.name) {
			overridden = append(overridden, s)
			continue
		}
		for _, value := range s.values {
			if err := flags.Lookup(s.name).Value.Set(value); err != nil {
				return nil, fmt.Errorf("%s: %s: %q is not a valid %s: %w", s.origin, s.name, value, flags.Lookup(s.name).Value.Type(), err)
			}
		}
		flags.Lookup(s.name).Changed, applied = true, append(applied, s)
	}
	for _, s := range applied {
		if err := o.check(s.name); err != nil {
			return nil, fmt.Errorf("%s: %s: %w", s.origin, s.name, err)
		}
	}
	return overridden, nil
}

func readConfig(flags *pflag.FlagSet, path string) (settings []setting, _ error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	root, err := textfile.ParseYAML(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for pair := range slices.Chunk(root.Content[0].Content, 2) {
		key, value := pair[0], pair[1]
		s := setting{name: key.Value, origin: fmt.Sprintf("%s: line %d", path, key.Line)}
		flag := flags.Lookup(s.name)
		if flag == nil || s.name == "config" || slices.Contains(commandsOnly, s.name) {
			return nil, fmt.Errorf("%s: unknown key %q: each key is the name of a flag, without its dashes", s.origin, s.name)
		}
		_, takesList := flag.Value.(pflag.SliceValue)
		if s.values, err = valuesOf(value, takesList); err != nil {
			return nil, fmt.Errorf("%s: %s: %w", s.origin, s.name, err)
		}
		settings = append(settings, s)
	}
	return settings, nil
}

// valuesOf takes each value as it is spelled, so that the flag's own rules apply, and not YAML's.
func valuesOf(node *yaml.Node, takesList bool) (values []string, _ error) {
	node = cmp.Or(node.Alias, node)
	switch {
	case node.ShortTag() == "!!null":
		return nil, errors.New(`it has no value; write "" for an empty one`)
	case node.Kind == yaml.ScalarNode:
		return []string{node.Value}, nil
	case !takesList:
		return nil, errors.New("want one value")
	case node.Kind != yaml.SequenceNode:
		return nil, errors.New("want a list")
	}
	values = []string{""} // This replaces the default, even if the list is empty.
	for _, item := range node.Content {
		value, err := valuesOf(item, false)
		if err != nil {
			return nil, fmt.Errorf("the item on line %d: %w", item.Line, err)
		}
		values = append(values, value...)
	}
	return values, nil
}

// assignment has the groups: export, and the value with any quotes.
var assignment = regexp.MustCompile(`(?m)^[ \t]*(export[ \t]+)?DOCKSHIM_FLAGS[ \t]*=[ \t]*("(?:[^"\\]|\\[\s\S])*"|'[^']*'|(?:.*\\\n)*.*)`)

// readEnvironmentFile finds the flags that systemd has not passed on. It skips a line with export, and
// one after a byte-order mark. An installer's unit doesn't read the file at all.
func readEnvironmentFile(flags *pflag.FlagSet, path, passedOn string) ([]setting, error) {
	content, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	found := assignment.FindAllStringSubmatchIndex(text, -1)
	if len(found) == 0 {
		return nil, nil
	}
	last := found[len(found)-1]
	if exported := last[2] >= 0; passedOn != "" && !exported {
		return nil, nil
	}
	origin := fmt.Sprintf("%s: line %d", path, strings.Count(text[:last[0]], "\n")+1)
	// The value is unquoted once as a variable, and once more as a command line.
	words, err := splitWords(strings.ReplaceAll(text[last[4]:last[5]], "\\\n", ""))
	if err == nil {
		words, err = splitWords(strings.Join(words, " "))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return parseFlags(flags, words, origin)
}

// splitWords expands nothing, as systemd doesn't.
func splitWords(line string) ([]string, error) {
	parser := shellwords.Parser{ParseComment: true}
	words, err := parser.Parse(line)
	if err != nil || parser.Position >= 0 {
		return nil, errors.New("its quotes don't match, or it has one of ;&|<>() without any")
	}
	return words, nil
}

// parseFlags reads a command line, and sets nothing.
func parseFlags(flags *pflag.FlagSet, words []string, origin string) (settings []setting, _ error) {
	parser := pflag.NewFlagSet(origin, pflag.ContinueOnError)
	parser.Usage = func() {}
	parser.AddFlagSet(flags)
	err := parser.ParseAll(words, func(flag *pflag.Flag, value string) error {
		i := slices.IndexFunc(settings, func(s setting) bool { return s.name == flag.Name })
		if i < 0 {
			i, settings = len(settings), append(settings, setting{name: flag.Name, origin: origin})
		}
		settings[i].values = append(settings[i].values, value)
		return nil
	})
	if err == nil && parser.NArg() > 0 {
		err = fmt.Errorf("%q is not a flag", parser.Arg(0))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return settings, nil
}
