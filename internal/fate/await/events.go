package await

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	// A new waiter is looked after every shortestPoll. The period grows to a five-hundredth of its age.
	shortestPoll = 2 * time.Millisecond
	longestPoll  = 50 * time.Millisecond
	pollsPerAge  = 500
	// reloadAfter is how long Postgres's facts are used, once an event needs nothing more from the relay.
	reloadAfter = 200 * time.Millisecond
	// roundTimeout bounds one look at both servers, and searchTimeout the search of Redis within it.
	roundTimeout  = 10 * time.Second
	searchTimeout = time.Second
	// commitGrace is how long an id that no event has may wait for a transaction that was open at the time.
	commitGrace = time.Second
)

// A Watcher waits for one database's events. Its waiters share one goroutine, which runs only while there are any,
// and which uses one connection to each server at a time. It is safe for concurrent use.
type Watcher struct {
	observer fate.Observer
	// joined wakes the goroutine for a new waiter.
	joined chan struct{}

	mu      sync.Mutex
	waiters map[*waiter]bool
	// stop ends the goroutine. It is nil while none runs.
	stop context.CancelFunc
}

// NewWatcher returns a Watcher. It calls no server.
func NewWatcher(db *pgxpool.Pool, redis *redisrun.Runner) *Watcher {
	return &Watcher{
		observer: fate.Observer{DB: db, Redis: redis, SearchFor: searchTimeout},
		joined:   make(chan struct{}, 1),
		waiters:  map[*waiter]bool{},
	}
}

// A Request says what to wait for.
type Request struct {
	// Groups are those that must have applied the event. None means all of the kit's.
	Groups []string
	// MayHaveNoGroup means that an event is done once it has been sent, if the kit has no group for it.
	MayHaveNoGroup bool
}

func (r Request) check() error {
	for _, name := range r.Groups {
		if err := wire.CheckGroup(name); err != nil {
			return err
		}
	}
	return nil
}

type waiter struct {
	began          time.Time
	mayHaveNoGroup bool
	// over is closed when standing says so. Watcher.mu guards standing.
	over     chan struct{}
	standing standing

	// Only the goroutine uses the rest.
	subject  fate.Subject
	loadedAt time.Time
	// writers are the transactions that have been writing events ever since this one was found missing. It is nil
	// until they have been looked for.
	writers []string
}

// Event waits until the groups have applied the event. Its error is a *Failure, unless an argument is wrong.
func (w *Watcher) Event(ctx context.Context, eventID string, request Request) error {
	if err := wire.CheckText("event id", eventID, wire.MaxName); err != nil {
		return err
	}
	if err := request.check(); err != nil {
		return err
	}
	own := &waiter{
		began:          time.Now(),
		mayHaveNoGroup: request.MayHaveNoGroup,
		over:           make(chan struct{}),
		standing:       standing{Failure: Failure{EventID: eventID, Detail: "the servers have yet to answer"}},
		subject:        fate.Subject{EventID: eventID, Groups: fate.Union(request.Groups)},
	}
	w.join(own)
	select {
	case <-own.over:
	case <-ctx.Done():
	}
	return w.leave(own).result(ctx.Err())
}

func (w *Watcher) join(own *waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiters[own] = true
	if w.stop == nil {
		var ctx context.Context
		ctx, w.stop = context.WithCancel(context.Background())
		go w.run(ctx)
		return
	}
	select {
	case w.joined <- struct{}{}:
	default:
	}
}

func (w *Watcher) leave(own *waiter) standing {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiters, own)
	if len(w.waiters) == 0 {
		w.stop()
		w.stop = nil
	}
	return own.standing
}

// run looks after the waiters until ctx ends, which is when the last has left.
func (w *Watcher) run(ctx context.Context) {
	failures := 0
	for {
		waiters := w.unfinished(ctx)
		began := time.Now()
		standings, serversAnswered := w.look(ctx, waiters)
		w.publish(waiters, standings)

		// However many wait, the servers are busy for at most a third of the time.
		rest := min(2*time.Since(began), reloadAfter)
		failures++
		if serversAnswered {
			failures = 0
		} else {
			rest = max(rest, pause.Backoff(failures))
		}
		if !pause.For(ctx, rest) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-w.joined:
		case <-time.After(pollPeriod(waiters) - rest):
		}
	}
}

// unfinished returns none once ctx has ended, because any waiter that has joined since has another goroutine.
func (w *Watcher) unfinished(ctx context.Context) []*waiter {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(w.waiters)), func(own *waiter) bool { return own.standing.isOver() })
}

func (w *Watcher) publish(waiters []*waiter, standings []standing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, own := range waiters {
		own.standing = standings[i]
		if own.standing.isOver() {
			close(own.over)
		}
	}
}

func pollPeriod(waiters []*waiter) time.Duration {
	period := longestPoll
	for _, own := range waiters {
		if own.subject.Event.Place != fate.Delayed {
			period = min(period, time.Since(own.began)/pollsPerAge)
		}
	}
	return max(period, shortestPoll)
}

// look returns each waiter's standing, and whether any of them has had all its answers.
func (w *Watcher) look(ctx context.Context, waiters []*waiter) (_ []standing, serversAnswered bool) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	standings := make([]standing, len(waiters))
	if err := w.load(ctx, waiters); err != nil {
		for i, own := range waiters {
			standings[i] = afterError(Failure{EventID: own.subject.EventID}, err)
		}
		return standings, false
	}

	subjects := make([]*fate.Subject, len(waiters))
	for i, own := range waiters {
		subjects[i] = &own.subject
	}
	w.observer.Look(ctx, subjects)
	serversAnswered = len(waiters) == 0
	for i, own := range waiters {
		if own.subject.Event.Place == fate.Missing {
			standings[i] = own.decideMissing()
		} else {
			standings[i] = decide(&own.subject, own.mayHaveNoGroup)
		}
		serversAnswered = serversAnswered || own.subject.RedisErr == nil
	}
	return standings, serversAnswered
}

// load reads from Postgres what the waiters lack, or have had for too long.
func (w *Watcher) load(ctx context.Context, waiters []*waiter) error {
	now := time.Now()
	var due, missing []*waiter
	for _, own := range waiters {
		if !own.needsLoad(now) {
			continue
		}
		due = append(due, own)
		if !own.loadedAt.IsZero() && own.subject.Event.Place == fate.Missing {
			missing = append(missing, own)
		}
	}

	// The writers are read first. One that is not among them has ended, so its events are there to be loaded.
	var writers []string
	if len(missing) > 0 {
		var err error
		writers, err = pg.All(ctx, w.observer.DB, pgx.RowTo[string], `SELECT name FROM tailpost.writers()`)
		if err != nil {
			return err
		}
	}
	subjects := make([]*fate.Subject, len(due))
	for i, own := range due {
		subjects[i] = &own.subject
	}
	if err := w.observer.Load(ctx, subjects); err != nil {
		return err
	}

	for _, own := range due {
		own.loadedAt = now
	}
	for _, own := range missing {
		own.keepWriters(writers)
	}
	return nil
}

func (own *waiter) needsLoad(now time.Time) bool {
	event := own.subject.Event
	age := now.Sub(own.loadedAt)
	switch event.Place {
	case fate.Missing:
		return own.writers == nil || age >= longestPoll
	case fate.Delayed:
		return age >= reloadAfter
	default:
		awaitsRelay := event.Place == fate.Written || len(own.subject.Stream().Lanes) == 0
		return age >= reloadAfter || (awaitsRelay && own.subject.Source.RelayWorks)
	}
}

func (own *waiter) keepWriters(present []string) {
	if own.writers == nil {
		own.writers = append([]string{}, present...)
		return
	}
	own.writers = slices.DeleteFunc(own.writers, func(name string) bool { return !slices.Contains(present, name) })
}

// decideMissing gives up on an id once no open transaction can have it. Postgres does not tell which of them has
// written what, so one that stays open is given only a little time.
func (own *waiter) decideMissing() standing {
	about := Failure{EventID: own.subject.EventID, Reason: ErrNoEvent}
	switch {
	case own.writers != nil && len(own.writers) == 0:
		about.Detail = "its transaction rolled back, or it was cancelled or erased, or it is past the retention"
		return failed(about)
	case own.writers != nil && own.loadedAt.Sub(own.began) >= commitGrace:
		about.Detail = "if its transaction is still open, commit that first"
		return failed(about)
	default:
		about.Detail = "its transaction may still be open"
		return standing{Failure: about}
	}
}
