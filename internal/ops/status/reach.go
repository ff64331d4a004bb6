package status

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

	// Databases has each one that was given and answers, once. This database is the first, and the sources follow.
	Databases []Database
	// Sources has those of them that were given as sources. This database is the first.
	Sources []Source
	// Streams has the names of those in scope, in order.
	Streams []string
	// Places has every known place in scope, whether or not it is within reach.
	Places []places.Place
	// Seen is what Redis showed.
	Seen places.Sighting
}

// A Database is one within reach.
type Database struct {
	DB       *pgxpool.Pool
	Identity string
	// Namespace is the one that the command is about. The database may have the rows of others too.
	Namespace wire.Namespace
}

// Name is the one that its URL gives.
func (d Database) Name() string { return d.DB.Config().ConnConfig.Database }

// Operator returns what consumers have stored in it.
func (d Database) Operator() store.Operator { return store.Operator{DB: d.DB, Namespace: d.Namespace} }

// A Source is a database within reach that feeds the streams. Its identity is its Source id.
type Source struct {
	Database
	Record places.Record
}

// Reach changes nothing. It fails only if a source that has answered cannot be read, or does not belong.
func (s Servers) Reach(ctx context.Context, scope Scope) (Reach, error) {
	var r Reach
	if err := r.connect(ctx, s); err != nil {
		return Reach{}, err
	}
	streams, err := r.loadRecords(ctx, scope)
	if err != nil {
		return Reach{}, err
	}

	r.Seen.Err = s.Redis.Ping(ctx)
	if r.Seen.Err == nil {
		r.Seen = places.Look(ctx, s.Redis, streams)
	}
	if r.Seen.Err != nil {
		r.Gaps = append(r.Gaps, Gap{Kind: SilentRedis, Err: r.Seen.Err})
	}
	r.Places = append(r.Places, r.Seen.Places...)
	r.narrow(scope.Group)
	r.addUnplaced(ctx)
	r.addMissing()
	return r, nil
}

// Within returns Servers that have only the stores which answered, each once.
func (s Servers) Within(r Reach) Servers {
	within := Servers{DB: s.DB, Redis: s.Redis, redisIsSilent: r.Seen.Err != nil}
	for _, source := range r.Sources[1:] {
		within.Sources = append(within.Sources, source.DB)
	}
	for _, d := range r.Databases[len(r.Sources):] {
		within.Consumers = append(within.Consumers, d.DB)
	}
	return within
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

// connect finds out which of the given databases answer. Only a failure of this database is an error.
func (r *Reach) connect(ctx context.Context, s Servers) error {
	isConnected := map[instance]bool{}
	for i, db := range s.databases() {
		isSource := i <= len(s.Sources) // This database is the first, and the other sources follow.
		found, err := identify(ctx, db)
		d := Database{DB: db, Identity: found.Identity, Namespace: s.Redis.Namespace}
		if err != nil && db == s.DB {
			return err
		}
		if err != nil {
			r.Gaps = append(r.Gaps, Gap{Kind: SilentDatabase, Database: d.Name(), Err: err, isSource: isSource})
			continue
		}
		if isConnected[found] {
			continue
		}
		isConnected[found] = true
		r.Databases = append(r.Databases, d)
		if isSource {
			if err := r.addSource(ctx, d); err != nil {
				return err
			}
		}
	}
	return nil
}

// addSource refuses a database whose streams only have the same names as this one's.
func (r *Reach) addSource(ctx context.Context, d Database) error {
	if r.hasSource(d.Identity) {
		return fmt.Errorf("database %q is a copy of source %s: run `tailpost source renew` on it, "+
			"or leave it out of --source-database-url", d.Name(), d.Identity)
	}
	if len(r.Sources) > 0 {
		own, err := namespaceOf(ctx, r.Sources[0].DB)
		if err != nil {
			return err
		}
		theirs, err := namespaceOf(ctx, d.DB)
		if err != nil {
			return fmt.Errorf("database %q: %w", d.Name(), err)
		}
		if theirs != own {
			return fmt.Errorf("database %q has the namespace %q and this one %q, so they feed different streams: "+
				"leave it out of --source-database-url", d.Name(), theirs, own)
		}
	}
	r.Sources = append(r.Sources, Source{Database: d})
	return nil
}

func (r Reach) hasSource(id string) bool {
	return slices.ContainsFunc(r.Sources, func(s Source) bool { return s.Identity == id })
}

func (r Reach) hasDatabase(identity string) bool {
	return slices.ContainsFunc(r.Databases, func(d Database) bool { return d.Identity == identity })
}

// HasStream reports whether the stream is in scope.
func (r Reach) HasStream(name string) bool {
	_, found := slices.BinarySearch(r.Streams, name)
	return found
}

// GroupsByStream returns the groups that Postgres or Redis knows. It is empty if Redis does not answer.
func (r Reach) GroupsByStream() map[string][]string {
	groups := map[string][]string{}
	for _, g := range r.Seen.Groups {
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
	// For the first source, nil stands for all its streams.
	wanted := slices.Collect(maps.Keys(groups))
	for i := range r.Sources {
		s := &r.Sources[i]
		var err error
		s.Record, err = places.Load(ctx, s.DB, wanted)
		if err != nil {
			return nil, fmt.Errorf("database %q: %w", s.Name(), err)
		}
		for _, stream := range s.Record.Streams {
			groups[stream.Name] = append(groups[stream.Name], stream.Groups...)
		}
		r.Places = append(r.Places, s.Record.Places...)
		// It is never nil from here on, so the other sources are asked only about the streams that are in scope.
		wanted = slices.AppendSeq([]string{}, maps.Keys(groups))
	}

	slices.Sort(wanted)
	r.Streams = wanted
	streams := make([]places.Stream, len(wanted))
	for i, name := range wanted {
		streams[i] = places.Stream{Name: name, Groups: groups[name]}
	}
	return streams, nil
}

// narrow puts the places in order, and leaves out those of other groups if one is named.
func (r *Reach) narrow(only string) {
	slices.SortFunc(r.Places, func(a, b places.Place) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Database, b.Database))
	})
	r.Places = slices.Compact(r.Places)
	if only == "" {
		return
	}
	r.Places = slices.DeleteFunc(r.Places, func(p places.Place) bool { return !p.IsSource() && p.Group != only })
	r.Seen.Groups = slices.DeleteFunc(r.Seen.Groups, func(g places.Group) bool { return g.Group != only })
}

// addUnplaced deals with the groups of which neither Postgres nor Redis knows a place, as when Redis has lost a
// report before a relay saw it. A database that has such a group's ids is its place. Otherwise there is a gap.
func (r *Reach) addUnplaced(ctx context.Context) {
	if r.Seen.Err != nil {
		return // That gap covers them.
	}
	isPlaced := map[group.Name]bool{}
	for _, place := range r.Places {
		isPlaced[group.Name{Stream: place.Stream, Group: place.Group}] = true
	}
	var unplaced []group.Name
	for _, g := range r.Seen.Groups {
		if !isPlaced[g.Name] {
			unplaced = append(unplaced, g.Name)
		}
	}
	if len(unplaced) == 0 {
		return
	}

	for _, d := range r.Databases {
		residents, err := d.Operator().Residents(ctx, unplaced)
		if err != nil {
			r.Gaps = append(r.Gaps, Gap{Kind: SilentDatabase, Database: d.Name(), Err: err})
		}
		for _, name := range residents {
			isPlaced[name] = true
			r.Places = append(r.Places, places.Place{Stream: name.Stream, Group: name.Group, Database: d.Identity})
		}
	}
	for _, name := range unplaced {
		if !isPlaced[name] {
			r.Gaps = append(r.Gaps, Gap{Kind: UnplacedGroup, Stream: name.Stream, Group: name.Group})
		}
	}
}

// addMissing adds a gap for each known place whose database is not among those that answered.
func (r *Reach) addMissing() {
	censuses := map[places.Place]*group.Census{}
	for _, g := range r.Seen.Groups {
		if g.Census != nil {
			censuses[places.Place{Stream: g.Stream, Group: g.Group, Database: g.Census.Database}] = g.Census
		}
	}
	for _, place := range r.Places {
		gap := Gap{Stream: place.Stream, Group: place.Group, Database: place.Database, Census: censuses[place]}
		switch {
		case place.Database == "": // The group has no database.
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
