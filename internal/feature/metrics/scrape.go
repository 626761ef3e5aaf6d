package metrics

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/stats"
)

const (
	// maxScrapes bounds the memory that callers can tie up: all is read before any is sent.
	maxScrapes    = 4
	scrapeTimeout = 30 * time.Second
)

// A scraper serves Prometheus's text format. It writes the containers' series
// itself: a full node has over ten thousand, and a registry takes several times
// longer to check, sort and encode them than the kernel does to give them.
type scraper struct {
	samples func(context.Context, func(stats.Sample)) error
	own     prometheus.Gatherer
	running chan struct{}
}

func (s scraper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case s.running <- struct{}{}:
		defer func() { <-s.running }()
	default:
		http.Error(w, "too many scrapes at once", http.StatusServiceUnavailable)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	byName := map[string][]stats.Sample{}
	if err := s.samples(ctx, func(sample stats.Sample) { byName[sample.Name] = append(byName[sample.Name], sample) }); err != nil {
		klog.ErrorS(err, "A scrape ended before it had read every pod")
	}
	own, err := s.own.Gather()
	if err != nil {
		klog.ErrorS(err, "Cannot gather some of dockshim's own series")
	}

	w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	var body io.Writer = w
	if acceptsGzip(r) {
		w.Header().Set("Content-Encoding", "gzip")
		zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		defer func() { _ = zipped.Close() }()
		body = zipped
	}
	// A write fails only if the client has gone, and then there is no one to tell.
	out := bufio.NewWriterSize(body, 64<<10)
	writeContainers(out, byName)
	for _, family := range own {
		_, _ = expfmt.MetricFamilyToText(out, family)
	}
	_ = out.Flush()
}

// acceptsGzip takes only an offer without a weight, since plain text suits every client.
func acceptsGzip(r *http.Request) bool {
	for offer := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if strings.TrimSpace(offer) == "gzip" {
			return true
		}
	}
	return false
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)

func writeContainers(out io.Writer, byName map[string][]stats.Sample) {
	escaped := map[string]string{} // each value recurs in dozens of series
	var line []byte
	for _, d := range stats.Descriptors() {
		samples, keys := byName[d.GetName()], d.GetLabelKeys()
		if len(samples) > 0 {
			fmt.Fprintf(out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", d.GetName(), d.GetHelp(), strings.ToLower(samples[0].Type.String()))
		}
		for _, sample := range samples {
			if len(sample.LabelValues) != len(keys) {
				klog.ErrorS(nil, "Leaving out a sample with the wrong number of labels", "series", sample.Name)
				continue
			}
			line = append(append(line[:0], sample.Name...), '{')
			for i, value := range sample.LabelValues {
				text, known := escaped[value]
				if !known {
					text = `="` + labelEscaper.Replace(value) + `",`
					escaped[value] = text
				}
				line = append(append(line, keys[i]...), text...)
			}
			line = append(line[:len(line)-1], "} "...)
			line = append(strconv.AppendFloat(line, sample.Value, 'g', -1, 64), '\n')
			_, _ = out.Write(line)
		}
	}
}
