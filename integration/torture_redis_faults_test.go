package integration

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// redisFaults befall Redis, or are done to it by other programs.
var redisFaults = []fault{
	{"Redis is flushed", (*torture).flushRedis},
	{"Redis loses a key", (*torture).loseKey},
	{"Redis goes back to a snapshot", surely((*torture).goBackToSnapshot)},
	{"Redis is out of memory", (*torture).starveRedis},
	{"Redis loses the leases", (*torture).loseLeases},
	{"someone trims or deletes entries", (*torture).removeEntries},
	{"someone deletes the consumers", (*torture).deleteConsumers},
	{"a stream's key holds a string, and must hold back no other (P7)", surely((*torture).spoilKey)},
}

func (w *torture) flushRedis(*rand.Rand) bool {
	keys := reply(w.env, w.redis.DBSize(w.ctx))
	w.do("flushall")
	return keys > 0
}

func (w *torture) loseKey(random *rand.Rand) bool {
	key := pick(random, "audit", "orders", "orders:0", "orders:1", "tailpost:{orders}:shards")
	deleted := reply(w.env, w.redis.Del(w.ctx, w.key(key)))
	return deleted > 0
}

func (w *torture) goBackToSnapshot(random *rand.Rand) {
	w.do("save")
	linger(random, 5*time.Second)
	w.server.Crash()
	w.NoError(w.server.Start(w.ctx))
	w.until("Redis has loaded it", func() bool { return w.redis.DBSize(w.ctx).Err() == nil })
	w.NoError(os.Remove(filepath.Join(w.server.Dir, "dump.rdb")))
}

// starveRedis reports whether Redis has refused a write.
func (w *torture) starveRedis(random *rand.Rand) bool {
	refusalsBefore := w.errorCount("OOM")
	w.do("config", "set", "maxmemory", pick(random, 1, w.info("used_memory:")))
	linger(random, 3*time.Second)
	w.do("config", "set", "maxmemory", 0)
	return w.errorCount("OOM") != refusalsBefore
}

func (w *torture) loseLeases(*rand.Rand) bool {
	leases := w.keys("*:owners:*")
	for _, key := range leases {
		w.do("del", key)
	}
	return len(leases) > 0
}

func (w *torture) spoilKey(*rand.Rand) {
	w.do("set", w.key("fragile"), "a string")
	w.untilFlowing()
	w.do("del", w.key("fragile"))
}

// removeEntries reports whether a relay has noticed within two seconds.
func (w *torture) removeEntries(random *rand.Rand) bool {
	// Only the message tells a removal from another loss. Were it reworded, the run would fail and name this fault.
	noticed := atWarn("msg", "someone else has removed")
	noticedBefore := w.log.count(noticed)

	w.insistOnEntering(w.env, sharedStream, "removed", "")
	w.untilFlowing()
	for range 10 {
		last := w.redis.XRevRangeN(w.ctx, w.key(sharedStream), "+", "-", 1).Val()
		if len(last) > 0 && random.IntN(2) == 0 {
			w.redis.XDel(w.ctx, w.key(sharedStream), last[0].ID)
		} else {
			w.redis.XTrimMaxLen(w.ctx, w.key(sharedStream), 0)
		}
		linger(random, 100*time.Millisecond)
	}

	return soon(2*time.Second, func() bool { return w.log.count(noticed) > noticedBefore })
}

// deleteConsumers goes on until it has deleted one that had entries pending, and reports whether it has.
func (w *torture) deleteConsumers(random *rand.Rand) bool {
	for range 40 {
		var dropped int64
		for _, key := range wire.ShardKeys("orders", 1+random.IntN(5)) {
			consumer := pick(random, w.consumers...).name
			dropped += w.redis.XGroupDelConsumer(w.ctx, w.key(key), "billing", consumer).Val()
		}
		linger(random, 100*time.Millisecond)
		if dropped > 0 {
			return true
		}
	}
	return false
}
