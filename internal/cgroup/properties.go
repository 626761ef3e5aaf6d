package cgroup

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/docker/go-units"
	"github.com/godbus/dbus/v5"
)

// setUnitLimits tells systemd of the settings that it manages. It would
// otherwise reset them at its next reload.
func setUnitLimits(ctx context.Context, unit string, unified map[string]string) error {
	var all []systemd.Property
	for key, value := range unified {
		properties, err := unitProperties(key, value)
		if err != nil {
			return err
		}
		all = append(all, properties...)
	}
	if len(all) == 0 {
		return nil
	}
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	if err := conn.SetUnitPropertiesContext(ctx, unit, true, all...); err != nil {
		return fmt.Errorf("set limits of %s: %w", unit, err)
	}
	return nil
}

// numberProperties maps the files that hold one number, or "max", to systemd's names.
var numberProperties = map[string]string{
	"memory.min":      "MemoryMin",
	"memory.low":      "MemoryLow",
	"memory.high":     "MemoryHigh",
	"memory.max":      "MemoryMax",
	"memory.swap.max": "MemorySwapMax",
	"pids.max":        "TasksMax",
	"cpu.weight":      "CPUWeight",
}

// unitProperties returns systemd's form of a cgroup v2 setting: none for a
// file that systemd has no property for.
func unitProperties(key, value string) ([]systemd.Property, error) {
	value = strings.TrimSpace(value)
	if name, ok := numberProperties[key]; ok {
		n, err := parseLimit(value)
		return []systemd.Property{{Name: name, Value: dbus.MakeVariant(n)}}, err
	}
	switch key {
	case "cpu.max":
		return quotaProperties(value)
	case "cpuset.cpus", "cpuset.mems":
		name := map[string]string{"cpuset.cpus": "AllowedCPUs", "cpuset.mems": "AllowedMemoryNodes"}[key]
		mask, err := parseMask(value)
		return []systemd.Property{{Name: name, Value: dbus.MakeVariant(mask)}}, err
	case "io.weight":
		if n, err := strconv.ParseUint(strings.TrimPrefix(value, "default "), 10, 64); err == nil {
			return []systemd.Property{{Name: "IOWeight", Value: dbus.MakeVariant(n)}}, nil
		}
	}
	return nil, nil
}

// parseLimit reads "max", or a number with one of the kernel's binary suffixes.
func parseLimit(value string) (uint64, error) {
	if value == "max" {
		return math.MaxUint64, nil
	}
	if value != "" && strings.ContainsAny(value[len(value)-1:], "kKmMgGtT") && !strings.ContainsAny(value, ". ") {
		n, err := units.RAMInBytes(value)
		return uint64(max(n, 0)), err
	}
	return strconv.ParseUint(value, 10, 64)
}

// quotaProperties reads cpu.max, which is "QUOTA [PERIOD]" in microseconds.
func quotaProperties(value string) ([]systemd.Property, error) {
	quotaText, periodText, ok := strings.Cut(value, " ")
	if !ok {
		periodText = "100000"
	}
	period, err := strconv.ParseUint(periodText, 10, 32)
	if err != nil || period == 0 {
		return nil, fmt.Errorf("bad period %q", periodText)
	}
	perSecond := uint64(math.MaxUint64)
	if quotaText != "max" {
		quota, err := strconv.ParseUint(quotaText, 10, 40)
		if err != nil {
			return nil, err
		}
		// systemd stores whole percents; rounding up never takes CPU away.
		perSecond = (quota*100 + period - 1) / period * 10_000
	}
	return []systemd.Property{
		{Name: "CPUQuotaPerSecUSec", Value: dbus.MakeVariant(perSecond)},
		{Name: "CPUQuotaPeriodUSec", Value: dbus.MakeVariant(period)},
	}, nil
}

// parseMask turns a list such as "0-2,7" into a bit mask, lowest byte first.
func parseMask(list string) ([]byte, error) {
	var mask []byte
	for span := range strings.SplitSeq(list, ",") {
		firstText, lastText, ok := strings.Cut(span, "-")
		if !ok {
			lastText = firstText
		}
		first, errFirst := strconv.ParseUint(firstText, 10, 16)
		last, errLast := strconv.ParseUint(lastText, 10, 16)
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("bad range %q", span)
		}
		for uint64(len(mask)) <= last/8 {
			mask = append(mask, 0)
		}
		for bit := first; bit <= last; bit++ {
			mask[bit/8] |= 1 << (bit % 8)
		}
	}
	return mask, nil
}
