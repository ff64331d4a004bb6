package tailposttest_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/tailposttest"
)

// A rig is a stack whose failures a test can catch, and whose databases have a table of what was handled.
type rig struct {
	*tailposttest.Stack
	t       *testing.T
	catcher *catcher
}

// A catcher is a test that, while it is catching, keeps a fatal message instead of failing.
type catcher struct {
	testing.TB
	isCatching bool
	message    string
}

func (c *catcher) Fatalf(format string, args ...any) {
	if !c.isCatching {
		c.TB.Fatalf(format, args...)
	}
	c.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func start(t *testing.T) rig {
	t.Parallel()
	r := rig{t: t, catcher: &catcher{TB: t}}
	r.Stack = tailposttest.Start(r.catcher)
	r.addTable(r.DB)
	return r
}

func (r rig) addTable(db *pgxpool.Pool) {
	_, err := db.Exec(r.t.Context(), `CREATE TABLE handled (n serial, key text)`)
	require.NoError(r.t, err)
}

// failureOf returns the message with which call fails the test, or "".
func (r rig) failureOf(call func()) string {
	r.catcher.isCatching = true
	r.catcher.message = ""
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		call()
	}()
	<-ended
	r.catcher.isCatching = false
	return r.catcher.message
}

func (r rig) config(stream string) consumerkit.Config {
	return consumerkit.Config{DB: r.DB, Redis: r.Redis, Stream: stream, Group: "workers"}
}

func (r rig) run(config consumerkit.Config, handler consumerkit.Handler) {
	consumer, err := consumerkit.New(config, handler)
	require.NoError(r.t, err)
	r.Run(consumer)
}

func (r rig) write(events ...outbox.Event) {
	err := pgx.BeginFunc(r.t.Context(), r.DB, func(tx pgx.Tx) error { return outbox.Write(r.t.Context(), tx, events...) })
	require.NoError(r.t, err)
}

func (r rig) handledIn(db *pgxpool.Pool) []string {
	rows, _ := db.Query(r.t.Context(), `SELECT key FROM handled ORDER BY n`)
	keys, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(r.t, err)
	return keys
}

func event(stream, key string) outbox.Event {
	return outbox.Event{Stream: stream, Key: key, Type: "thing.happened", Payload: []byte("{}")}
}

func record(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	_, err := tx.Exec(ctx, `INSERT INTO handled (key) VALUES ($1)`, m.Key)
	return err
}
