package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// acceptGaps lets the group go on whenever it fears that it lacks events which have been cleaned up. It fears that
// needlessly if its Postgres restarts just as Redis loses data. The final check shows that it has lacked none.
func (w *torture) acceptGaps(ctx context.Context) error {
	for pause.For(ctx, time.Second) {
		gaps := w.redis.Keys(ctx, "*:gap:billing").Val() // Redis may be down.
		if len(gaps) > 0 && w.operate(new(any), "group", "recover", "orders", "billing", "--accept-gap", "--yes") == nil {
			w.countCommand("a gap is accepted")
		}
	}
	return nil
}

// operatorCommands run among the faults, and so may fail or be cut short. Pauses are among the groupFaults, and
// mendLetters retries and discards.
var operatorCommands = []fault{
	{"orders is replayed", (*torture).replayOrders},
	{"orders changes its shard count", surely((*torture).reshardOrders)},
	{"orders is backfilled", (*torture).backfillAccounts},
	{"a key is erased", (*torture).eraseKey},
	{"parked events are tried at once", (*torture).hurryParked},
}

const ofOrders = "--stream=orders"

// withAllDatabases adds the flags that name the run's other databases.
func (w *torture) withAllDatabases(args ...string) []string {
	for _, source := range w.sources[1:] {
		args = append(args, "--source-database-url", source.dbURL)
	}
	if w.billing != w.env {
		args = append(args, "--consumer-database-url", w.billing.dbURL)
	}
	return args
}

// operate runs a command on the first source, and decodes what it prints into result. One that is still waiting
// after ten seconds is killed.
func (w *torture) operate(result any, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, shared.binary, append(w.withAllDatabases(args...), "--json")...)
	cmd.Env = w.command(shared.binary).Env
	o := w.finish(cmd)
	if o.code != 0 {
		return fmt.Errorf("%v exits with %d: %s%s", args, o.code, o.out, o.errors)
	}
	return json.Unmarshal([]byte(o.out), result)
}

func (w *torture) insistOnCommand(args ...string) {
	w.Helper()
	w.insist(fmt.Sprint(args), func() error { return w.operate(new(any), args...) })
}

// touchesEvents runs a command once, and reports whether it says that it has dealt with any.
func (w *torture) touchesEvents(args ...string) bool {
	var result struct{ Events, Letters int }
	err := w.operate(&result, args...)
	if err != nil {
		w.note("%.300v", err)
	}
	return result.Events+result.Letters > 0
}

// mendLetters releases the keys that are held. A command that fails is run again at the next turn.
func (w *torture) mendLetters(ctx context.Context) error {
	for pause.For(ctx, 500*time.Millisecond) {
		types, _ := w.listIDs(w.billing, `SELECT DISTINCT type FROM `+lettersAtRest) // Postgres may be down.
		if slices.Contains(types, "mendable") && w.touchesEvents("dlq", "retry", ofOrders, "--type", "mendable") {
			w.countCommand("dead letters are retried")
		}
		if slices.Contains(types, "bad") && w.touchesEvents("dlq", "discard", ofOrders, "--type", "bad", "--yes") {
			w.countCommand("dead letters are discarded")
		}
	}
	return nil
}

func (w *torture) pauseBilling() {
	w.pauseTurns.Add(1)
	w.insistOnCommand("group", "pause", "orders", "billing")
}

func (w *torture) resumeBilling() {
	w.insistOnCommand("group", "resume", "orders", "billing")
	w.pauseTurns.Add(1)
}

func (w *torture) replayOrders(*rand.Rand) bool { return w.touchesEvents("replay", "orders", "--yes") }

// hurryParked first writes an event that will be parked.
func (w *torture) hurryParked(random *rand.Rand) bool {
	w.insistOnEntering(w.env, "orders", "hurried-"+strconv.Itoa(random.IntN(30)), "later")
	someAreParked := soon(2*time.Second, func() bool {
		parked, _ := w.listIDs(w.billing, `SELECT event_id FROM `+parkedRows) // Postgres may be down.
		return len(parked) > 0
	})
	return someAreParked && w.touchesEvents("parked", "retry", ofOrders, "--all")
}

// reshardOrders picks a count from 1 to 5 that is not the last one. The sources disagree until all have it.
func (w *torture) reshardOrders(random *rand.Rand) {
	w.shards = 1 + (w.shards+random.IntN(4))%5
	w.note("%d shards", w.shards)
	const format = `SET LOCAL synchronous_commit = on; SELECT tailpost.set_stream('orders', shards => %d)`
	for _, source := range w.sources {
		w.insistOnSQL(source, fmt.Sprintf(format, w.shards))
	}
}

// backfillAccounts writes a snapshot of each of the first source's ordinary keys. A trigger enters them in the ledger.
func (w *torture) backfillAccounts(random *rand.Rand) bool {
	args := []string{
		"backfill", "orders", "--table", "accounts", "--key", "key", "--payload", "version",
		"--where", `stream = 'orders' AND key ~ '^[0-9]+$'`,
	}
	began := time.Now()
	if w.touchesEvents(append(args, pick(random, "--yes", "--group=billing"))...) {
		return true
	}
	// One that was cut short may have written some.
	written, _ := w.listIDs(w.env, `SELECT event_id FROM ledger WHERE type = 'snapshot' AND entered_at > $1`, began)
	return len(written) > 0
}

// erasedPrefix begins the keys that are erased. Their events may or may not be applied before that.
const erasedPrefix = "erased-"

// eraseKey writes a key whose events will be all over the place, erases it, and looks for what is left.
func (w *torture) eraseKey(random *rand.Rand) bool {
	key := erasedPrefix + strconv.FormatUint(random.Uint64(), 36)
	source := pick(random, w.sources...)
	for _, eventType := range []string{"", pick(random, "mendable", "later"), "", ""} {
		w.insistOnEntering(source, "orders", key, eventType)
	}
	linger(random, time.Second)

	redisRun := w.redisRun()
	var erasure action.Erasure
	// It spares the auditors' streams. After an erasure, a snapshot's markers are void, and its entries come again.
	args := []string{"erase", ofOrders, "--key", key, "--yes"}
	w.insist("erasing "+key, func() error { return w.operate(&erasure, args...) })
	w.untilFlowing()

	var remains []string
	w.insist("looking for "+key, func() (err error) {
		remains, err = w.findRemains(key)
		return err
	})
	// No erasure reaches a snapshot, from which Redis may have started since.
	if w.redisRun() == redisRun {
		w.Empty(remains, "P11 is broken: erase has left events of %s, and said %+v", key, erasure)
	}
	return slices.ContainsFunc(erasure.Places, func(p action.Place) bool { return p.Events > 0 })
}

func (w *torture) insistOnEntering(source *env, stream, key, eventType string) {
	w.Helper()
	write := func(tx pgx.Tx) error { return enter(w.ctx, tx, stream, key, eventType) }
	w.insist("writing an event", func() error { return pgx.BeginFunc(w.ctx, source.db, write) })
}

// redisRun changes whenever Redis starts.
func (w *torture) redisRun() (id string) {
	w.insist("asking Redis for its run id", func() error {
		info := w.redis.InfoMap(w.ctx, "server")
		id = info.Item("Server", "run_id")
		return info.Err()
	})
	return id
}

// findRemains names each place that has an event of the key.
func (w *torture) findRemains(key string) (remains []string, _ error) {
	const sql = `
		SELECT 'the outbox' FROM tailpost.outbox WHERE key = $1
		UNION SELECT 'dead letters' FROM ` + letterRows + ` WHERE key = $1
		UNION SELECT 'parked events' FROM ` + waitingKeyRows + ` WHERE key = convert_to($1, 'UTF8')`
	for _, database := range w.databases() {
		found, err := w.listIDs(database, sql, key)
		if err != nil {
			return nil, err
		}
		remains = append(remains, found...)
	}
	for _, stream := range append(wire.ShardKeys("orders", 5), "orders", "orders:dlq") {
		entries, err := w.redis.XRange(w.ctx, w.key(stream), "-", "+").Result()
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Values["key"] == key {
				remains = append(remains, "entry "+entry.ID+" of "+stream)
			}
		}
	}
	return remains, nil
}
