package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/web"
)

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector())
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "tailpost_build_info",
		Help:        "Always 1. Its label has the version of the program.",
		ConstLabels: prometheus.Labels{"version": buildVersion()},
	}, func() float64 { return 1 }))
	return registry
}

const (
	// softMemoryLimit makes the garbage collector keep up with 8 MiB payloads, which would otherwise double the heap.
	softMemoryLimit = 100 << 20
	// fleetMemoryLimit is higher, since many databases may drain at once.
	fleetMemoryLimit = 400 << 20
)

// limitMemory sets the garbage collector's limit, unless the user has.
func limitMemory(bytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(bytes)
	}
}

// serve does a command's work until it is stopped, with the site on its --listen address.
func (c *call) serve(ctx context.Context, site web.Site, work func(context.Context) error) error {
	if site.Fleet == nil {
		limitMemory(softMemoryLimit)
	} else {
		limitMemory(fleetMemoryLimit)
	}
	address := c.String("listen")
	if address == "off" || address == "" {
		return work(ctx)
	}
	// A port alone means loopback.
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: give another --listen, or --listen off", err)
	}

	site.Log = c.log
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return site.Serve(ctx, listener) })
	tasks.Go(func() error { return work(ctx) })
	return tasks.Wait()
}
