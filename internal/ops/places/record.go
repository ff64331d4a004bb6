// Package places knows which databases have a part of a stream: the sources that feed it, and those in which its
// groups keep ids, parked events and dead letters.
//
// Those databases share nothing but Redis, so that is where they are seen. Redis may forget, so each source records
// in Postgres what has been seen, and keeps it until an operator says that the place is gone.
package places

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

// A Place is a database that has a part of a stream.
type Place struct {
	Stream string
	// Group is empty if the database is a source of the stream.
	Group string
	// Database is an identity, which for a source is its id. It is empty for a group that was seen to have no database.
	Database string
}

// IsSource reports whether the database feeds the stream.
func (p Place) IsSource() bool { return p.Group == "" }

// A Stream is a stream's name, with those of its groups.
type Stream struct {
	Name   string
	Groups []string
}

// A Record is what one source has in Postgres about some streams.
type Record struct {
	Source string
	// Revision goes up whenever an operator has a place forgotten.
	Revision int64
	// Streams has those of them that the source knows.
	Streams []Stream
	Places  []Place
}

const (
	sourceSQL = `SELECT source, places_revision FROM tailpost.relay`
	placesSQL = `SELECT stream, group_name, database FROM tailpost.places`

	// streamsSQL needs a GROUP BY stream after any condition. An empty name keeps a stream that has no group.
	streamsSQL = `
		WITH known (stream, name) AS (
		    SELECT stream, unnest(groups || ''::text) FROM tailpost.lanes
		    UNION ALL
		    SELECT stream, name FROM tailpost.declared_groups
		    UNION ALL
		    SELECT stream, group_name FROM tailpost.places
		    UNION ALL
		    SELECT stream, '' FROM tailpost.settings
		)
		SELECT stream, coalesce(array_agg(DISTINCT name) FILTER (WHERE name <> ''), '{}')
		FROM known`

	// A page is the first $2 streams whose names come after $1.
	pageStreamsSQL = `
		SELECT stream, groups
		FROM tailpost.lanes
		WHERE stream > $1 AND shard = 0
		ORDER BY stream
		LIMIT $2`
	pagePlacesSQL = placesSQL + `
		WHERE stream > $1 AND stream <= (SELECT max(stream) FROM (` + pageStreamsSQL + `) page)`
)

// Load reads the record of the named streams or, if that is nil, of all.
func Load(ctx context.Context, db *pgxpool.Pool, streams []string) (Record, error) {
	named := catalog.WhereNamed(streams)
	return load(ctx, db, streamsSQL+named+` GROUP BY stream`, placesSQL+named, streams)
}

// LoadPage reads the record of up to limit streams that a relay has seen, the first by name after the given one. Its
// cost does not grow with the other streams.
func LoadPage(ctx context.Context, db *pgxpool.Pool, after string, limit int) (Record, error) {
	return load(ctx, db, pageStreamsSQL, pagePlacesSQL, after, limit)
}

// load gives both queries the same arguments.
func load(ctx context.Context, db *pgxpool.Pool, streamsQuery, placesQuery string, args ...any) (Record, error) {
	var record Record
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(sourceSQL).QueryRow(func(row pgx.Row) error { return row.Scan(&record.Source, &record.Revision) })
		pg.Collect(b.Queue(streamsQuery, args...), pgx.RowToStructByPos[Stream], &record.Streams)
		pg.Collect(b.Queue(placesQuery, args...), pgx.RowToStructByPos[Place], &record.Places)
	})
	if err != nil {
		return Record{}, fmt.Errorf("read the streams' places: %w", err)
	}
	return record, nil
}

// Save adds to Postgres those of the seen places that belong to the record's streams, and that it lacks.
//
// They must have been seen after the record was loaded. If an operator has had any place forgotten since then, Save
// adds none, because it might bring that place back.
func Save(ctx context.Context, db *pgxpool.Pool, record Record, seen []Place) error {
	recorded := map[Place]bool{}
	for _, place := range record.Places {
		recorded[place] = true
	}
	isKnown := map[string]bool{}
	for _, stream := range record.Streams {
		isKnown[stream.Name] = true
	}
	var streams, groups, databases []string
	for _, place := range seen {
		isOwn := place.IsSource() && place.Database == record.Source
		if recorded[place] || isOwn || !isKnown[place.Stream] {
			continue
		}
		streams = append(streams, place.Stream)
		groups = append(groups, place.Group)
		databases = append(databases, place.Database)
	}
	if len(streams) == 0 {
		return nil
	}
	_, err := pg.Exec(ctx, db, `
		INSERT INTO tailpost.places
		SELECT * FROM unnest($1::text[], $2::text[], $3::text[])
		WHERE (SELECT places_revision FROM tailpost.relay FOR SHARE) = $4
		ON CONFLICT DO NOTHING`, streams, groups, databases, record.Revision)
	if err != nil {
		return fmt.Errorf("record the streams' places: %w", err)
	}
	return nil
}

// AddGroup records that a group which an operator has just created has no database so far.
func AddGroup(ctx context.Context, amending pgx.Tx, stream, group string) error {
	_, err := amending.Exec(ctx, `INSERT INTO tailpost.places VALUES ($1, $2, '') ON CONFLICT DO NOTHING`, stream, group)
	return err
}

// ForgetStreams removes every place of the streams. Their traces in Redis must be gone before the transaction
// commits, or a relay records them again. The same goes for ForgetGroup and ForgetDatabase.
func ForgetStreams(ctx context.Context, amending pgx.Tx, streams []string) error {
	return forget(ctx, amending, `stream IN (SELECT unnest($1::text[]))`, streams)
}

// ForgetGroup removes every place of a group.
func ForgetGroup(ctx context.Context, amending pgx.Tx, stream, group string) error {
	return forget(ctx, amending, `stream = $1 AND group_name = $2`, stream, group)
}

// ForgetDatabase removes a database, as a source and as a group's. Such a group is left with no database.
func ForgetDatabase(ctx context.Context, amending pgx.Tx, database string) error {
	_, err := amending.Exec(ctx, `
		INSERT INTO tailpost.places
		SELECT stream, group_name, '' FROM tailpost.places WHERE database = $1 AND group_name <> ''
		ON CONFLICT DO NOTHING`, database)
	if err != nil {
		return err
	}
	return forget(ctx, amending, `database = $1`, database)
}

// forget raises the revision, so that a Save of what was seen earlier does nothing.
func forget(ctx context.Context, amending pgx.Tx, condition string, args ...any) error {
	if _, err := amending.Exec(ctx, `UPDATE tailpost.relay SET places_revision = places_revision + 1`); err != nil {
		return err
	}
	_, err := amending.Exec(ctx, `DELETE FROM tailpost.places WHERE `+condition, args...)
	return err
}
