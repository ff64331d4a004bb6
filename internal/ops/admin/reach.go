package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Scope is what a command is about. Its zero value is every group of every stream that this database knows.
type Scope struct {
	Streams []string
	Group   string
}

// A Reach says which of a scope's places a command can get at, and which it cannot. It goes by what the sources have
// recorded and by what Redis shows now, so it needs no running relay or consumer, and outlives a loss in Redis.
type Reach struct {
	// Gaps are the places that are out of reach.
	Gaps []Gap

	// databases has each one that was given and answers, once. This database is the first, and the sources follow.
	databases []database
	sources   []source
	streams   []string
	places    []places.Place
	seen      places.Sighting
}

// A database is one within reach.
type database struct {
	db       *pgxpool.Pool
	identity string
}

func (d database) name() string { return d.db.Config().ConnConfig.Database }

func (d database) operator() store.Operator { return store.Operator{DB: d.db} }

// A source is a database within reach that feeds the streams. Its identity is its source id.
type source struct {
	database
	record places.Record
}

// Reach changes nothing. It fails only if a source that has answered cannot be read, or does not belong.
func (a Admin) Reach(ctx context.Context, scope Scope) (Reach, error) {
	var r Reach
	if err := r.connect(ctx, a); err != nil {
		return Reach{}, err
	}
	streams, err := r.loadRecords(ctx, scope)
	if err != nil {
		return Reach{}, err
	}

	r.seen.Err = a.Redis.Ping(ctx)
	if r.seen.Err == nil {
		r.seen = places.Look(ctx, a.Redis, streams)
	}
	if r.seen.Err != nil {
		r.Gaps = append(r.Gaps, Gap{Kind: SilentRedis, Err: r.seen.Err})
	}
	r.places = append(r.places, r.seen.Places...)
	r.narrow(scope.Group)
	r.addUnplaced(ctx)
	r.addMissing()
	return r, nil
}

// Within returns an Admin that has only the stores which answered, each once.
func (a Admin) Within(r Reach) Admin {
	a.Sources, a.Consumers = nil, nil
	a.redisIsSilent = r.seen.Err != nil
	for _, s := range r.sources[1:] {
		a.Sources = append(a.Sources, s.db)
	}
	for _, d := range r.databases[len(r.sources):] {
		a.Consumers = append(a.Consumers, d.db)
	}
	return a
}

// An instance is one running database. A copy has the identity of its original, but is another instance.
type instance struct {
	Identity string
	OID      uint32
	Started  string
}

func identify(ctx context.Context, db *pgxpool.Pool) (instance, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := schema.Check(ctx, db); err != nil {
		return instance{}, err
	}
	return pg.One(ctx, db, pgx.RowToStructByPos[instance], `
		SELECT tailpost.identity(), oid, extract(epoch FROM pg_postmaster_start_time())::text
		FROM pg_database WHERE datname = current_database()`)
}

func (r *Reach) connect(ctx context.Context, a Admin) error {
	isConnected := map[instance]bool{}
	for i, db := range a.databases() {
		isSource := i <= len(a.Sources)
		found, err := identify(ctx, db)
		d := database{db: db, identity: found.Identity}
		if err != nil && db == a.DB {
			return err
		}
		if err != nil {
			r.Gaps = append(r.Gaps, Gap{Kind: SilentDatabase, Database: d.name(), Err: err, isSource: isSource})
			continue
		}
		if isConnected[found] {
			continue
		}
		isConnected[found] = true
		r.databases = append(r.databases, d)
		if isSource {
			if err := r.addSource(ctx, d); err != nil {
				return err
			}
		}
	}
	return nil
}

// addSource refuses a database whose streams only have the same names as this one's.
func (r *Reach) addSource(ctx context.Context, d database) error {
	if r.hasSource(d.identity) {
		return fmt.Errorf("database %q is a copy of source %s: run `tailpost source renew` on it, "+
			"or leave it out of --source-database-url", d.name(), d.identity)
	}
	if len(r.sources) > 0 {
		own, err := namespaceOf(ctx, r.sources[0].db)
		if err != nil {
			return err
		}
		theirs, err := namespaceOf(ctx, d.db)
		if err != nil {
			return fmt.Errorf("database %q: %w", d.name(), err)
		}
		if theirs != own {
			return fmt.Errorf("database %q has the namespace %q and this one %q, so they feed different streams: "+
				"leave it out of --source-database-url", d.name(), theirs, own)
		}
	}
	r.sources = append(r.sources, source{database: d})
	return nil
}

func namespaceOf(ctx context.Context, db *pgxpool.Pool) (wire.Namespace, error) {
	return pg.One(ctx, db, pgx.RowTo[wire.Namespace], `SELECT namespace FROM tailpost.relay`)
}

func (r Reach) hasSource(id string) bool {
	return slices.ContainsFunc(r.sources, func(s source) bool { return s.identity == id })
}

func (r Reach) hasDatabase(identity string) bool {
	return slices.ContainsFunc(r.databases, func(d database) bool { return d.identity == identity })
}

func (r Reach) hasStream(name string) bool {
	_, found := slices.BinarySearch(r.streams, name)
	return found
}

// groupsByStream returns the groups that Postgres or Redis knows. It is empty if Redis does not answer.
func (r Reach) groupsByStream() map[string][]string {
	groups := map[string][]string{}
	for _, g := range r.seen.Groups {
		groups[g.Stream] = append(groups[g.Stream], g.Group)
	}
	return groups
}

// loadRecords returns the streams in scope, with the groups that any source knows. What another source feeds alone
// is not this database's business, so it is in scope only by name.
func (r *Reach) loadRecords(ctx context.Context, scope Scope) ([]places.Stream, error) {
	groups := map[string][]string{}
	for _, name := range scope.Streams {
		groups[name] = nil
	}
	wanted := slices.Collect(maps.Keys(groups))
	for i := range r.sources {
		s := &r.sources[i]
		var err error
		s.record, err = places.Load(ctx, s.db, wanted)
		if err != nil {
			return nil, fmt.Errorf("database %q: %w", s.name(), err)
		}
		for _, stream := range s.record.Streams {
			groups[stream.Name] = append(groups[stream.Name], stream.Groups...)
		}
		r.places = append(r.places, s.record.Places...)
		wanted = slices.AppendSeq([]string{}, maps.Keys(groups))
	}

	slices.Sort(wanted)
	r.streams = wanted
	streams := make([]places.Stream, len(wanted))
	for i, name := range wanted {
		streams[i] = places.Stream{Name: name, Groups: groups[name]}
	}
	return streams, nil
}

// narrow puts the places in order, and leaves out those of other groups if one is named.
func (r *Reach) narrow(only string) {
	slices.SortFunc(r.places, func(a, b places.Place) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Database, b.Database))
	})
	r.places = slices.Compact(r.places)
	if only == "" {
		return
	}
	r.places = slices.DeleteFunc(r.places, func(p places.Place) bool { return !p.IsSource() && p.Group != only })
	r.seen.Groups = slices.DeleteFunc(r.seen.Groups, func(g places.Group) bool { return g.Group != only })
}

// addUnplaced deals with the groups of which neither Postgres nor Redis knows a place, as when Redis has lost a
// report before a relay saw it. A database that has such a group's ids is its place. Otherwise there is a gap.
func (r *Reach) addUnplaced(ctx context.Context) {
	if r.seen.Err != nil {
		return // That gap covers them.
	}
	isPlaced := map[group.Name]bool{}
	for _, place := range r.places {
		isPlaced[group.Name{Stream: place.Stream, Group: place.Group}] = true
	}
	var unplaced []group.Name
	for _, g := range r.seen.Groups {
		if !isPlaced[g.Name] {
			unplaced = append(unplaced, g.Name)
		}
	}
	if len(unplaced) == 0 {
		return
	}

	for _, d := range r.databases {
		residents, err := d.operator().Residents(ctx, unplaced)
		if err != nil {
			r.Gaps = append(r.Gaps, Gap{Kind: SilentDatabase, Database: d.name(), Err: err})
		}
		for _, name := range residents {
			isPlaced[name] = true
			r.places = append(r.places, places.Place{Stream: name.Stream, Group: name.Group, Database: d.identity})
		}
	}
	for _, name := range unplaced {
		if !isPlaced[name] {
			r.Gaps = append(r.Gaps, Gap{Kind: UnplacedGroup, Stream: name.Stream, Group: name.Group})
		}
	}
}

func (r *Reach) addMissing() {
	censuses := map[places.Place]*group.Census{}
	for _, g := range r.seen.Groups {
		if g.Census != nil {
			censuses[places.Place{Stream: g.Stream, Group: g.Group, Database: g.Census.Database}] = g.Census
		}
	}
	for _, place := range r.places {
		gap := Gap{Stream: place.Stream, Group: place.Group, Database: place.Database, Census: censuses[place]}
		switch {
		case place.Database == "":
			continue
		case place.IsSource() && !r.hasSource(place.Database):
			gap.Kind = MissingSource
		case !r.hasDatabase(place.Database):
			gap.Kind = MissingDatabase
		default:
			continue
		}
		r.Gaps = append(r.Gaps, gap)
	}
}

// amend holds the catalogs of all sources at once, so that no relay acts on a part of the change. change gets their
// transactions, in the order of r.sources.
func (r Reach) amend(ctx context.Context, change func(amending []pgx.Tx) error) error {
	// Every operator locks them in the same order.
	order := make([]int, len(r.sources))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(r.sources[a].identity, r.sources[b].identity) })

	amending := make([]pgx.Tx, len(r.sources))
	var hold func(rest []int) error
	hold = func(rest []int) error {
		if len(rest) == 0 {
			return change(amending)
		}
		return catalog.Amend(ctx, r.sources[rest[0]].db, func(tx pgx.Tx) error {
			amending[rest[0]] = tx
			return hold(rest[1:])
		})
	}
	return hold(order)
}
