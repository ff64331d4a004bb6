package integration

import (
	"testing"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

func TestEventWrittenBeforeAChangeOfModeCommitsIsRefilled(t *testing.T) {
	e := newEnv(t)
	r := e.startRelay()
	e.declareGroup("orders", "billing")
	change := e.begin()
	e.execIn(change, `SELECT tailpost.set_stream('orders', mode => 'pubsub')`)
	e.write(outbox.Event{ID: "unread", Stream: "orders"})
	e.wantEntries("orders", "unread")
	r.stop()
	e.NoError(change.Commit(e.ctx))

	e.do("flushall")
	e.startRelay()
	e.Equal([]string{"unread"}, e.drain("orders", "billing", 1))
}

func TestModeOfEventsWrittenWhileAChangeIsUncommitted(t *testing.T) {
	t.Parallel()
	// In a script, "own" and "other" write an event in the changing transaction and outside it. Any other word is a
	// mode to set. One more event is written after the commit.
	for name, c := range map[string]struct {
		from   string
		script []string
		want   []wire.Mode
	}{
		"another session's":   {"stream", []string{"other", "pubsub", "other"}, []wire.Mode{"stream", "stream", "pubsub"}},
		"the other way round": {"pubsub", []string{"stream", "other"}, []wire.Mode{"pubsub", "stream"}},
		"its own":             {"stream", []string{"own", "pubsub", "own"}, []wire.Mode{"stream", "pubsub", "pubsub"}},
		"both kinds":          {"pubsub", []string{"stream", "own", "other"}, []wire.Mode{"both", "both", "stream"}},
		"two changes":         {"stream", []string{"pubsub", "other", "both", "other"}, []wire.Mode{"stream", "stream", "both"}},
	} {
		t.Run(name, func(t *testing.T) {
			e := bareEnv(t).withNewDatabase()
			const setMode, emit = `SELECT tailpost.set_stream('orders', mode => $1)`, `SELECT tailpost.emit('orders', '')`
			e.exec(setMode, c.from)
			change := e.begin()
			e.execIn(change, `SET CONSTRAINTS ALL IMMEDIATE`)
			for _, word := range c.script {
				switch word {
				case "own":
					e.execIn(change, emit)
				case "other":
					e.exec(emit)
				default:
					e.execIn(change, setMode, word)
				}
			}
			e.NoError(change.Commit(e.ctx))
			e.exec(emit)

			state, err := catalog.Load(e.ctx, e.db)
			e.NoError(err)
			var got []wire.Mode
			for _, id := range column[int64](e, `SELECT id FROM tailpost.outbox ORDER BY id`) {
				got = append(got, state.Settings.Of("orders").ModeOf(id))
			}
			e.Equal(c.want, got)
		})
	}
}
