package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestReportJudgesOnlyWhatWasMeasured(t *testing.T) {
	took := func(ms float64) figures {
		return figures{listContainerStats: {Median: ms, P99: 2 * ms, Samples: 9, Unit: "ms"}}
	}
	all := results{
		{dockshim, testnode.Overlay2}:     took(4),
		{dockshim, testnode.Containerd}:   took(10),
		{containerd, ""}:                  took(400),
		{criDockerd, testnode.Containerd}: took(200),
	}
	testnode.Contains(t, "the report", all.report(),
		"| ListContainerStats | 4 / 8 ms | 10 / 20 ms | 400 / 800 ms | - | - | 200 / 400 ms |",
		"than the fastest peer | at least 25 | 50 | 20 **missed** |",
		"| Docker requests caused by reads | at most 0 | not measured | not measured |")

	var chart struct {
		Shapes []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	testnode.Must(t, xml.NewDecoder(strings.NewReader(all.chart())).Decode(&chart))
	testnode.Equal(t, "bars, with the background", len(chart.Shapes), 5)
	testnode.Equal(t, "the ratio of two bars", chart.Shapes[3].Width/chart.Shapes[2].Width, 40)
}
