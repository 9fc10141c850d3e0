package rig

import (
	"context"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/delay"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// slowServers gives the task the subject's delays and cap, until restore is called.
func (r *Rig) slowServers(
	ctx context.Context, subject Subject, s *source, task *protocol.Task,
) (restore func(), err error) {
	var proxies []*delay.Proxy
	behind := func(addr string, roundTrip time.Duration) string {
		proxy, failure := delay.Start(addr, roundTrip)
		if failure != nil {
			err = failure
			return ""
		}
		proxies = append(proxies, proxy)
		return proxy.Addr()
	}
	if subject.SpannerDelay > 0 {
		task.Addr = behind(task.Addr, subject.SpannerDelay)
	}
	if subject.MongoDelay > 0 && subject.usesMongo() {
		// Otherwise the driver would learn the server's own address, and go round the proxy.
		task.MongoURI = "mongodb://" + behind(r.mongo.Addr(), subject.MongoDelay) + "/?directConnection=true"
	}
	restore = func() {
		for _, proxy := range proxies {
			proxy.Close()
		}
		// If the source has ended, its next use says so.
		_, _ = s.ask(context.WithoutCancel(ctx), workload.Request{Action: workload.SetCap})
	}
	if err == nil {
		_, err = s.ask(ctx, workload.Request{Action: workload.SetCap, Rate: subject.Cap})
	}
	if err != nil {
		restore()
	}
	return restore, err
}
