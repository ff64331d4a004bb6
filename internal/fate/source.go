package fate

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// This file reads the producer's database. It goes through functions, because a producer's role may not read the tables.

// A Source is the producer's database, with the catalog of some streams.
type Source struct {
	// ID is that by which Redis knows it.
	ID         string
	Namespace  wire.Namespace
	RelayWorks bool
	// Checkpoint is the position up to which the lanes that are not behind have had their events.
	Checkpoint wire.Position
	Streams    map[string]Stream
}

// sourceDocument is what tailpost.describe_streams returns.
type sourceDocument struct {
	ID         string           `json:"id"`
	Namespace  wire.Namespace   `json:"namespace"`
	RelayWorks bool             `json:"relay_works"`
	Checkpoint wire.Position    `json:"checkpoint"`
	Streams    []streamDocument `json:"streams"`
}

type streamDocument struct {
	Name     string `json:"name"`
	Settings struct {
		OnFull       string      `json:"on_full"`
		DroppedUntil time.Time   `json:"dropped_until"`
		Mode         wire.Mode   `json:"mode"`
		EarlierModes []wire.Mode `json:"earlier_modes"`
		EarlierIDs   []int64     `json:"earlier_ids"`
	} `json:"settings"`
	Cleaned      wire.Position `json:"cleaned"`
	Lanes        []wire.Lane   `json:"lanes"`
	Declared     []string      `json:"declared"`
	WithDatabase []string      `json:"with_database"`
	Controls     map[string]struct {
		Revision    int64 `json:"revision"`
		Paused      bool  `json:"paused"`
		StartMicros int64 `json:"start_micros"`
		// FormerStartMicros is nil unless the start has been moved back.
		FormerStartMicros *int64 `json:"former_start_micros"`
	} `json:"controls"`
	Beginnings map[string]Beginning `json:"beginnings"`
}

// LoadSource reads the catalog of the named streams or, if that is nil, of all that a relay has recorded.
func LoadSource(ctx context.Context, db *pgxpool.Pool, streams []string) (Source, error) {
	text, err := pg.One(ctx, db, pgx.RowTo[string], `SELECT tailpost.describe_streams($1::text[])::text`, streams)
	if err != nil {
		return Source{}, fmt.Errorf("read the streams from Postgres: %w", err)
	}
	var document sourceDocument
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		return Source{}, fmt.Errorf("read the streams from Postgres: %w", err)
	}
	source := Source{
		ID:         document.ID,
		Namespace:  document.Namespace,
		RelayWorks: document.RelayWorks,
		Checkpoint: document.Checkpoint,
		Streams:    make(map[string]Stream, len(document.Streams)),
	}
	for _, stream := range document.Streams {
		source.Streams[stream.Name] = stream.parse()
	}
	return source, nil
}

func (d streamDocument) parse() Stream {
	stream := Stream{
		Name:         d.Name,
		Settings:     wire.Settings{OnFull: d.Settings.OnFull, Mode: d.Settings.Mode},
		DroppedUntil: d.Settings.DroppedUntil,
		Cleaned:      d.Cleaned,
		Groups:       d.Declared,
		WithDatabase: d.WithDatabase,
		Controls:     map[string]wire.Control{},
		Beginnings:   d.Beginnings,
		FormerStarts: map[string]time.Time{},
	}
	for i, mode := range d.Settings.EarlierModes {
		earlier := wire.EarlierMode{Mode: mode, LastID: d.Settings.EarlierIDs[i]}
		stream.Settings.Earlier = append(stream.Settings.Earlier, earlier)
	}
	for _, lane := range d.Lanes {
		lane.Stream = d.Name
		stream.Lanes = append(stream.Lanes, lane)
		stream.Groups = Union(stream.Groups, lane.Groups)
	}
	for name, control := range d.Controls {
		start := time.UnixMicro(control.StartMicros).UTC()
		stream.Controls[name] = wire.Control{Revision: control.Revision, Paused: control.Paused, Start: start}
		if control.FormerStartMicros != nil {
			stream.FormerStarts[name] = time.UnixMicro(*control.FormerStartMicros).UTC()
		}
	}
	return stream
}

// Union returns the names that any of the lists has, sorted.
func Union(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.Compact(names)
}

// loadEvents returns those of the events that the database has, by id.
func loadEvents(ctx context.Context, db *pgxpool.Pool, eventIDs []string) (map[string]Event, error) {
	const sql = `
		SELECT given_id, stream, key_hash, route, only_group, at, sequenced_at, batch, id
		FROM tailpost.locate_events($1::text[])`
	type located struct {
		EventID, Stream string
		KeyHash         []byte
		Route           int64
		OnlyGroup       []byte
		At              time.Time
		SequencedAt     *time.Time
		Batch, ID       int64
	}
	rows, err := pg.All(ctx, db, pgx.RowToStructByPos[located], sql, eventIDs)
	if err != nil {
		return nil, fmt.Errorf("look for the event in Postgres: %w", err)
	}

	events := make(map[string]Event, len(rows))
	for _, row := range rows {
		event := Event{
			Stream:    row.Stream,
			KeyHash:   hex.EncodeToString(row.KeyHash),
			Route:     row.Route,
			OnlyGroup: string(row.OnlyGroup),
			Position:  wire.Position{Batch: row.Batch, ID: row.ID},
		}
		switch {
		case row.ID == 0:
			event.Place = Delayed
			event.DeliverAt = row.At.UTC()
		case row.SequencedAt == nil:
			event.Place = Written
			event.WrittenAt = row.At.UTC()
		default:
			event.Place = Sequenced
			event.WrittenAt = row.At.UTC()
			event.SequencedAt = row.SequencedAt.UTC()
		}
		events[row.EventID] = event
	}
	return events, nil
}
