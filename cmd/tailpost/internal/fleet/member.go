package fleet

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/source/term"
	"github.com/tailpost/tailpost/internal/support/connect"
	"github.com/tailpost/tailpost/internal/support/identity"
	"github.com/tailpost/tailpost/internal/support/metric"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A member is one database of a Supervisor's, with its pool and its relay.
type member struct {
	Entry
	supervisor *Supervisor
	servers    status.Servers
	// pages is the dashboard's pool, so that slow pages take no connection from the relay. It is empty until one is opened.
	pages   *pgxpool.Pool
	log     *slog.Logger
	metrics *metric.Set
	relay   *term.Relay
	// isWorking is set while its relay works, and not while that stands by.
	isWorking atomic.Bool

	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// refusal, unless nil, is why the relay has not been started.
	refusal error
	reading Reading
}

// timings are those of a relay among many. A takeover takes longer, so that an idle database costs less.
func timings() wire.Timings {
	t := wire.DefaultTimings()
	t.RelayLease = term.DozingLease
	t.StandbyPoll = 2 * time.Second
	return t
}

func (s *Supervisor) newMember(ctx context.Context, entry Entry) (*member, error) {
	db, err := connect.SmallPostgres(ctx, entry.URL, s.PasswordFile)
	if err != nil {
		return nil, err
	}
	pages, err := connect.SmallPostgres(ctx, entry.URL, s.PasswordFile)
	if err != nil {
		connect.Close(db)
		return nil, err
	}
	servers := s.Shared
	servers.DB = db
	m := &member{
		Entry:      entry,
		supervisor: s,
		servers:    servers,
		pages:      pages,
		log:        s.Log.With("database", entry.Name),
		metrics:    &metric.Set{Registerer: prometheus.WrapRegistererWith(prometheus.Labels{"database": entry.Name}, s.Metrics)},
		reading:    Reading{Name: entry.Name},
	}
	m.relay = term.New(term.Config{
		DB:        db,
		Redis:     s.Shared.Redis,
		Retention: s.Retention,
		Name:      wire.MakeStorable(identity.Process(), wire.MaxName),
		Log:       m.log,
		Timings:   timings(),
		Metrics:   term.NewMetrics(m.metrics),
		Working:   &m.isWorking,
		Chore:     places.Recorder{DB: db, Log: m.log, Timings: timings()}.Run,
		MayDoze:   true,
	})
	if db.Config().MaxConns < 2 {
		err = errors.New("its pool has room for 1 connection: set pool_max_conns to 2 or more")
	}
	if err := errors.Join(err, m.metrics.Err); err != nil {
		m.release()
		return nil, err
	}
	return m, nil
}

// start begins the member's work, after a delay.
func (m *member) start(ctx context.Context, delay time.Duration) {
	ctx, m.cancel = context.WithCancel(ctx)
	m.running.Go(func() {
		pause.For(ctx, delay)
		m.keepRelaying(ctx)
	})
	m.running.Go(func() { m.keepReading(ctx) })
}

func (m *member) stop() {
	m.cancel()
	m.running.Wait()
	m.release()
}

func (m *member) release() {
	m.metrics.Remove()
	connect.Close(m.servers.DB)
	connect.Close(m.pages)
}

// keepRelaying runs the relay as soon as the database is fit for it. A lone relay would exit instead.
func (m *member) keepRelaying(ctx context.Context) {
	retrier := pause.Retrier{Log: m.log, What: "start relaying"}
	for ctx.Err() == nil {
		err := m.relayOnce(ctx, &retrier)
		if ctx.Err() != nil {
			return
		}
		m.setRefusal(err)
		pause.For(ctx, max(retrier.Failed(err), time.Second))
	}
}

func (m *member) relayOnce(ctx context.Context, retrier *pause.Retrier) error {
	source, err := m.identify(ctx)
	if err != nil {
		return err
	}
	if err := m.supervisor.sources.claim(ctx, m, source); err != nil {
		return err
	}
	defer m.supervisor.sources.release(m)
	m.setRefusal(nil)
	retrier.Over()
	return m.relay.Run(ctx)
}

// identify returns the database's source id, if its schema suits this program.
func (m *member) identify(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, readingPatience)
	defer cancel()
	if err := schema.Check(ctx, m.servers.DB); err != nil {
		return "", err
	}
	return m.servers.SourceID(ctx)
}

func (m *member) setRefusal(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refusal = err
}

// trouble returns why the database is not being relayed, or nil if its relay works or stands by.
func (m *member) trouble() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refusal != nil {
		return m.refusal
	}
	return m.relay.Ready()
}
