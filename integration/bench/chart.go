package main

import (
	"fmt"
	"strings"
)

// chart draws the medians of the main measures as bars, one panel for each, every scale starting at zero.
func (all results) chart() string {
	const (
		panelWidth, panelHeight = 440, 172
		labelWidth, barWidth    = 180, 180
		top, rowHeight          = 44, 22
	)
	measures := []string{onEmptyNode + podStart, onEmptyNode + podOfThree, logTime, podMemory(1, helpers), listContainerStats, relist, restCPU, rss}
	colours := map[string]string{dockshim: "#1f6feb", containerd: "#8c959f", tuned: "#57606a", crio: "#2da44e", criDockerd: "#d4a72c"}

	var svg strings.Builder
	width, height := 2*panelWidth+20, top+len(measures)/2*panelHeight
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#1f2328">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	fmt.Fprintf(&svg, `<text x="20" y="24" font-size="15" font-weight="bold">Medians: the first four on an empty node, and the rest with %d pods. Shorter is better.</text>`+"\n", all.size())
	for i, measure := range measures {
		x, y := 20+i%2*panelWidth, top+i/2*panelHeight+12
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x, y, strings.TrimPrefix(measure, onEmptyNode))
		var longest float64
		for _, r := range columns {
			longest = max(longest, all[r][measure].Median)
		}
		for _, r := range columns {
			f, measured := all[r][measure]
			if !measured {
				continue
			}
			y += rowHeight
			f.P99 = 0
			length := max(f.Median/longest*barWidth, 1)
			fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/><text x="%.1f" y="%[2]d">%[9]s</text>`+"\n",
				x, y, r.title(), x+labelWidth, y-11, length, colours[r.runtime], float64(x+labelWidth)+length+5, f)
		}
	}
	return svg.String() + "</svg>\n"
}
