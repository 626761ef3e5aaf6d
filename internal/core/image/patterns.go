package image

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// patternText is what a name may hold, and the wildcard.
var patternText = regexp.MustCompile(`^[\w./:@*-]+$`)

// selection is some images that the operator has named.
type selection struct {
	exact    map[string]bool // Full names and ids.
	patterns []*regexp.Regexp
}

// CheckPatterns says whether New would take these as Options.Pinned or Options.Unverified.
func CheckPatterns(refs ...string) error {
	_, err := parsePatterns(refs)
	return err
}

// parsePatterns takes names, ids, and patterns in which * stands for any text.
func parsePatterns(refs []string) (selection, error) {
	p := selection{exact: map[string]bool{}}
	for _, ref := range refs {
		switch name, err := translate.FullName(ref); {
		case digest.Digest(ref).Validate() == nil:
			p.exact[ref] = true
		case err == nil:
			p.exact[name] = true
		case strings.Contains(ref, "*") && patternText.MatchString(ref):
			p.patterns = append(p.patterns, regexp.MustCompile("^"+strings.ReplaceAll(regexp.QuoteMeta(ref), `\*`, ".*")+"$"))
		default:
			return p, fmt.Errorf("image %q is not a name, an id, or a pattern with *: %w", ref, err)
		}
	}
	return p, nil
}

func (p selection) match(image *translate.Image) bool {
	return p.exact[image.ID] || slices.ContainsFunc(image.Tags, p.matchName) || slices.ContainsFunc(image.Digests, p.matchName)
}

// matchName tries each pattern on the full and the short spelling of a name, with and without its tag or digest.
func (p selection) matchName(name string) bool {
	if p.exact[name] || len(p.patterns) == 0 {
		return p.exact[name]
	}
	repository := translate.Repository(name)
	spellings := []string{name, repository, translate.ShortName(name), translate.ShortName(repository)}
	return slices.ContainsFunc(p.patterns, func(pattern *regexp.Regexp) bool { return slices.ContainsFunc(spellings, pattern.MatchString) })
}
