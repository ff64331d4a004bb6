package lane

import "github.com/tailpost/tailpost/internal/wire"

// News is something that people should hear of, in the log and the metrics.
type News struct {
	Kind NewsKind
	// Key is the lane's Redis key, or the name of a stream that has none.
	Key string

	// Hold is set if the kind is Held, Group if it is WentBack, and Shards if it is Resharded.
	Hold   wire.Hold
	Group  string
	Shards int
}

// A NewsKind says what has happened.
type NewsKind uint8

const (
	// Held means that a lane's events have begun to wait in Postgres, or now wait for another kind of reason.
	Held NewsKind = iota
	// Flowing means that they no longer wait.
	Flowing
	// Refilling means that a key lacks events which it had been sent.
	Refilling
	// Removed means that someone else has removed entries which a group needed.
	Removed
	// WentBack means that a group reads again the pending entries that someone has dropped.
	WentBack
	// Resharded means that a stream's new shard count has been announced.
	Resharded
)

// A Delivery is an append that has succeeded.
type Delivery struct {
	// Fresh are the events that were appended for the first time.
	Fresh []wire.PackedEvent
	// Repeats counts the others, which a refill or a replay has sent again.
	Repeats int
}

func (t *Table) tell(news News) {
	t.plan.News = append(t.plan.News, news)
}
