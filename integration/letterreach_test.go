package integration

import (
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func TestLetterCommandsNameTheDatabaseThatTheyCannotReach(t *testing.T) {
	e := newEnv(t)
	billing := e.withNewDatabase()
	r := e.spawnRelay("a")
	billing.consume(consumerkit.Config{}, failWithType)
	e.account("k", "a", "b", "c")
	e.untilGroup("billing has reported", func(g *status.Group) bool { return g.HeldEvents == 2 })

	const unseen = `of group "billing" of stream "orders", with 1 dead letter(s) and 2 parked event(s)`
	for _, command := range [][]string{
		{"dlq", "list"}, {"dlq", "summary"}, {"dlq", "show", "a"}, {"dlq", "retry", "--all"}, {"dlq", "discard", "a", "--yes"},
		{"parked", "list"}, {"parked", "retry", "b"}, {"parked", "bury", "--all", "--yes"},
	} {
		o := e.try(command...)
		e.Equal(1, o.code, "%v: %s", command, o.errors)
		e.Contains(o.errors, unseen, command)
		e.NotContains(o.out, "No dead letters.", command)
	}
	for _, page := range []string{"/causes", "/letters", "/parked"} {
		e.untilServed(r.url+page, "with 1 dead letter(s) and 2 parked event(s)")
	}
	e.Equal([]string{"a"}, e.listed("--consumer-database-url", billing.dbURL))

	// What is within reach is still shown and mended, beside a database or a Redis that is down.
	e.consume(consumerkit.Config{Group: "mail"}, failWithType)
	e.untilLetters(1)
	e.Contains(e.tailpost("dlq", "list", "--group", "mail"), "holds its key")
	noRedis := e.withRedis("redis://"+e.freeAddress()).try("dlq", "list", "--group", "mail")
	e.Equal(1, noRedis.code, noRedis.errors)
	e.Contains(noRedis.out, "holds its key")
	e.Contains(noRedis.errors, "Not reached: Redis")
	e.withRedis("redis://"+e.freeAddress()).wantRefusal("when Redis works", "dlq", "discard", "--group", "mail", "--yes")
	e.Len(e.letters(), 1, "a discard would leave the letter's copy in Redis")
	partly := e.try("dlq", "retry", "--all", "--consumer-database-url", "postgres://"+e.freeAddress()+"/down")
	e.Equal(1, partly.code, partly.errors)
	e.Contains(partly.out, "1 dead letter(s) will be retried")
	e.Contains(partly.errors, `Not reached: database "down"`)
}
