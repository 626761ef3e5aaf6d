package nri

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	nrilog "github.com/containerd/nri/pkg/log"
	"k8s.io/klog/v2"
)

// useOurLog sets a variable of the library's, which its goroutines read without a lock.
var useOurLog = sync.OnceFunc(func() { nrilog.Set(logger{}) })

// logger gives NRI's library our log.
type logger struct{}

func (logger) Debugf(_ context.Context, format string, args ...any) {
	klog.V(4).Infof("NRI: "+format, args...)
}

func (logger) Infof(_ context.Context, format string, args ...any) {
	klog.InfoDepth(2, "NRI: ", fmt.Sprintf(format, args...))
}

func (logger) Warnf(_ context.Context, format string, args ...any) {
	klog.WarningDepth(2, "NRI: ", fmt.Sprintf(format, args...))
}

func (logger) Errorf(_ context.Context, format string, args ...any) {
	klog.ErrorDepth(2, "NRI: ", fmt.Sprintf(format, args...))
}

// counter learns whether there are plugins, which the library tells only its metrics.
type counter struct{ connected *atomic.Bool }

func (c counter) UpdatePluginCount(count int) { c.connected.Store(count > 0) }

func (counter) RecordPluginInvocation(_, _ string, _ error)                               {}
func (counter) RecordPluginLatency(_, _ string, _ time.Duration)                          {}
func (counter) RecordPluginAdjustments(_, _ string, _ *api.ContainerAdjustment, _, _ int) {}
