// Bench measures Tailpost beside its limits and its peers, on servers that it starts. It needs
// Linux, for /proc. Every measure checks that each event arrived.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
)

type suite struct {
	name string
	run  func(*bench)
}

var suites = []suite{
	{"drain", (*bench).drain}, {"payloads", (*bench).payloads}, {"latency", (*bench).latency}, {"business", (*bench).business},
	{"idle", (*bench).idle}, {"consume", (*bench).consume}, {"recover", (*bench).recover}, {"tenfold", (*bench).tenfold},
}

func main() {
	var b bench
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	flag.StringVar(&b.binary, "tailpost", "tailpost", "the built command")
	flag.IntVar(&b.rounds, "rounds", 3, "how often to take each measure")
	flag.IntVar(&b.events, "events", 1_000_000, "the size of a backlog")
	only := flag.String("only", strings.Join(names, ","), "the suites to run")
	chart := flag.String("chart", "", "write the drain rates to this SVG file")
	peer := flag.String("peer", "", "be this peer's relay; the benchmark starts itself so")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if *peer != "" {
		peers[*peer](ctx, os.Getenv("TAILPOST_DATABASE_URL"), os.Getenv("TAILPOST_REDIS_URL"))
		return
	}
	wanted := strings.Split(*only, ",")
	for _, name := range wanted {
		require(slices.Contains(names, name), "there is no suite %q: use any of %s", name, names)
	}

	defer b.start(ctx)()
	for _, s := range suites {
		if slices.Contains(wanted, s.name) {
			s.run(&b)
		}
	}
	b.print(os.Stdout)
	if *chart != "" {
		check(os.WriteFile(*chart, b.chart(), 0o600))
	}
}

// A failure spoils the whole run, so it panics; that still removes the servers.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func require(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}
