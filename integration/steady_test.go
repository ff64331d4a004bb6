//go:build steady

package integration

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"
)

// TestLocalSteady runs the torture's traffic without its faults, after each of which Postgres would
// forget what to vacuum. Steady growth would make the last third's median 1.67 times the middle one's.
func TestLocalSteady(t *testing.T) {
	const span, ahead = 9 * time.Minute, 2 * time.Hour
	w := startTorture(t, setup{
		seed:         defaultSeed,
		sources:      1,
		shards:       3,
		handler:      pgxHandler,
		eventsPerTx:  16,
		cleansUp:     true,
		remember:     ahead + 20*time.Second,
		producerRest: 100 * time.Millisecond,
	})
	// Ids are kept for over an hour whatever the settings, so they are made that much older.
	w.backdateComingIDs(ahead)

	gauges, samples := w.levels(), map[string][]int{}
	for tick := time.Tick(2 * time.Second); time.Since(w.began) < span; <-tick {
		for name, gauge := range gauges {
			samples[name] = append(samples[name], gauge())
		}
	}
	t.Logf("%d events; the medians of each third:", w.count("ledger"))
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		all, third := samples[name], len(samples[name])/3
		first, middle, last := median(all[:third]), median(all[third:2*third]), median(all[2*third:])
		t.Logf("%-26s %7d %7d %7d", name, first, middle, last)
		if last > middle*13/10+32 {
			t.Errorf("%s does not level off", name)
		}
	}
	w.Positive(slices.Max(samples["parked, rows"]))
}

func (w *torture) levels() map[string]func() int {
	gauges := map[string]func() int{
		"Redis, keys": func() int { return int(w.redis.DBSize(w.ctx).Val()) },
		"Redis, KiB": func() int {
			used, err := strconv.Atoi(w.redis.InfoMap(w.ctx, "memory").Item("Memory", "used_memory"))
			w.NoError(err)
			return used >> 10
		},
	}
	for _, a := range slices.Concat(w.relays, w.consumers) {
		gauges[a.name+", goroutines"] = func() int { return w.scrape(a.url, "go_goroutines") }
		gauges[a.name+", heap KiB"] = func() int { return w.scrape(a.url, "go_memstats_heap_inuse_bytes") >> 10 }
	}
	for _, table := range []string{"outbox", "log", "leftovers", "lanes", "relay", "inbox", "dead_letters", "parked", "waiting_keys", "places"} {
		for unit, sql := range map[string]string{
			"rows": `SELECT count(*) FROM tailpost.%s`, "table KiB": `SELECT pg_table_size('tailpost.%s') >> 10`, "index KiB": `SELECT pg_indexes_size('tailpost.%s') >> 10`,
		} {
			gauges[table+", "+unit] = func() int { return column[int](w.env, fmt.Sprintf(sql, table))[0] }
		}
	}
	return gauges
}

func median(samples []int) int { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
