// Bench measures Tailpost beside its limits and its peers, on servers that it starts. It needs
// Linux, for /proc. Every measure checks that each event arrived.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
)

type suite struct {
	name string
	run  func(*bench)
}

// The usual suites take under ten minutes together.
var (
	usual = []suite{
		{"pipeline", (*bench).pipeline},
		{"effect", (*bench).effect},
		{"consume", (*bench).consume},
		{"batches", (*bench).consumeBatches},
		{"key", (*bench).consumeOneKey},
		{"distant", (*bench).distant},
		{"drain", (*bench).drain},
		{"latency", (*bench).latency},
		{"business", (*bench).business},
		{"idle", (*bench).idle},
	}
	suites = slices.Concat(usual, []suite{
		{"peers", (*bench).peers},
		{"backlog", (*bench).backlog},
		{"payloads", (*bench).payloads},
		{"tenfold", (*bench).tenfold},
		{"burdened", (*bench).burdened},
		{"streams", (*bench).idleStreams},
		{"parking", (*bench).parking},
		{"outage", (*bench).outage},
		{"shards", (*bench).shards},
		{"push", (*bench).push},
		{"recover", (*bench).recover},
		{"log", (*bench).logSize},
		{"fleet", (*bench).fleet},
		{"receipts", (*bench).receipts},
		{"pipeline-against", (*bench).pipelineAgainst},
		{"consume-against", (*bench).consumeAgainst},
		{"push-against", (*bench).pushAgainst},
		{"drain-against", (*bench).drainAgainst},
		{"business-against", (*bench).businessAgainst},
	})
)

func main() {
	var b bench
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	flag.StringVar(&b.command, "tailpost", "tailpost", "the built command")
	flag.StringVar(&b.earlierCommand, "earlier", "", "an earlier version's command; scripts/bench-against gives it")
	flag.IntVar(&b.rounds, "rounds", 3, "how often to take each measure")
	flag.IntVar(&b.events, "events", 1_000_000, "the size of a backlog")
	only := flag.String("only", strings.Join(names[:len(usual)], ","),
		"the suites to run; there are also "+strings.Join(names[len(usual):], ","))
	profile := flag.String("cpuprofile", "", "write this process's profile, which has the kit's, to a file")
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
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	for _, s := range suites {
		if slices.Contains(wanted, s.name) {
			s.run(&b)
		}
	}
	b.print(os.Stdout)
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
