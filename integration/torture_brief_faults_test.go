package integration

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
)

// briefFaults are over at once, and so can come much more often than the others. Most leave an actor in doubt whether
// the server has done what it was asked.
var briefFaults = []fault{
	{"an actor's connections are reset", (*torture).resetConnections},
	{"Postgres ends an actor's session", (*torture).endSession},
	{"Redis forgets its scripts", (*torture).flushScripts},
	{"the reply to a relay's append is lost", (*torture).loseAppendReply},
	{"the reply to a consumer's read or acknowledgement is lost", (*torture).loseReadReply},
	{"the reply to a commit is lost", (*torture).loseCommitReply},
	{"the reply to any statement is lost", (*torture).loseStatementReply},
}

// soon reports whether the condition comes true within the time.
func soon(within time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(within)
	for !holds() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(20 * time.Millisecond)
	}
	return true
}

// aMoment is how long a brief fault waits for its chance to take effect.
const aMoment = 400 * time.Millisecond

func (w *torture) resetConnections(random *rand.Rand) bool {
	return w.sever(random, proxy.Cut, func(*rand.Rand) {})
}

// endSession prefers a session that is in a transaction.
func (w *torture) endSession(random *rand.Rand) bool {
	const sql = `
		SELECT pg_terminate_backend(pid)
		FROM (SELECT pid FROM pg_stat_activity WHERE application_name = $1 ORDER BY state = 'idle', random() LIMIT 1) chosen`
	a := pick(random, slices.Concat(w.relays, w.consumers)...)
	w.note("%s: loses a session", a.name)
	var hasEnded bool
	_ = a.database.QueryRow(w.ctx, sql, a.name).Scan(&hasEnded) // Postgres may be down.
	return hasEnded
}

// flushScripts reports whether a call has then found its script missing.
func (w *torture) flushScripts(*rand.Rand) bool {
	missesBefore := w.errorCount("NOSCRIPT")
	if w.redis.ScriptFlush(w.ctx).Err() != nil {
		return false
	}
	return soon(aMoment, func() bool {
		misses := w.errorCount("NOSCRIPT")
		return misses != "" && misses != missesBefore
	})
}

// errorCount returns the line in which Redis counts its errors of one kind. It is empty if Redis has none, or is down.
func (w *torture) errorCount(kind string) string {
	return regexp.MustCompile(`errorstat_` + kind + `:\S*`).FindString(w.redis.Info(w.ctx, "errorstats").Val())
}

func (w *torture) loseAppendReply(random *rand.Rand) bool {
	var networks []*proxy.Proxy
	for _, a := range w.relays {
		networks = append(networks, a.toRedis)
	}
	// Only an append has a payload, which begins with the stream's name. An auditor would notice a doubled entry.
	return loseOneReply(networks, pick(random, `"audit" `, `"audit" `, `"orders" `))
}

func (w *torture) loseReadReply(random *rand.Rand) bool {
	a := pick(random, w.consumers...)
	w.note("%s: loses a reply of Redis", a.name)
	return loseOneReply([]*proxy.Proxy{a.toRedis}, ":lease:")
}

func (w *torture) loseCommitReply(*rand.Rand) bool {
	var networks []*proxy.Proxy
	for _, a := range w.consumers {
		networks = append(networks, a.toPostgres)
	}
	return loseOneReply(networks, "COMMIT")
}

func (w *torture) loseStatementReply(random *rand.Rand) bool {
	a := pick(random, slices.Concat(w.relays, w.consumers)...)
	w.note("%s: loses a reply of Postgres", a.name)
	return loseOneReply([]*proxy.Proxy{a.toPostgres}, "")
}

// loseOneReply has each network lose the reply to the next request that contains the text. It reports whether one of
// them soon has.
func loseOneReply(networks []*proxy.Proxy, text string) bool {
	countLost := func() (lost int) {
		for _, network := range networks {
			lost += network.Lost()
		}
		return lost
	}
	lostBefore := countLost()
	for _, network := range networks {
		network.LoseReplies(text, 1)
		defer network.LoseReplies(text, 0)
	}
	return soon(aMoment, func() bool { return countLost() > lostBefore })
}
