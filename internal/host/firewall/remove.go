package firewall

import "errors"

// existingTables returns those that it can open, even with an error.
func existingTables() ([]table, error) {
	var k kernel
	defer k.close()
	fingerprints, readErr := k.fingerprints()
	tables, err := openTables(fingerprints)
	return tables, errors.Join(readErr, err)
}

// Installed describes each of our chains. A table that iptables can't open has none, since nothing else writes them.
func Installed() (chains []string, errs error) {
	tables, _ := existingTables()
	for _, t := range tables {
		found, err := t.has(ownChain)
		if found {
			chains = append(chains, ownChain+" in "+t.String())
		}
		errs = errors.Join(errs, err)
	}
	return chains, errs
}

// Remove deletes the chains that Installed finds, and the jumps to them.
func Remove() (errs error) {
	tables, _ := existingTables()
	for _, t := range tables {
		errs = errors.Join(errs, t.uninstall())
	}
	return errs
}
