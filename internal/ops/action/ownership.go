package action

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// A database may have rows under our stream's name that are not its own. They may have come from another Redis, or
// have been migrated from a time when the tables had no namespaces. A command that deletes must leave those alone.

// An owner says whose rows one group has stored in one database.
type owner int

const (
	// unknownOwner means that nothing shows whose they are.
	unknownOwner owner = iota
	// thisStream is the stream that the command is about.
	thisStream
	// otherStream has the same name, and other sources.
	otherStream
)

// An ownership has the evidence that tells whose rows are whose.
type ownership struct {
	// isReported has the places that a consumer has reported, whether Postgres or Redis remembers them.
	isReported map[places.Place]bool
	// isKnown has the groups that the streams have, in Postgres or in Redis.
	isKnown map[group.Name]bool
	// hasReported has the groups whose consumers have said which database they use, or that they use none.
	hasReported map[group.Name]bool
	// readsThis has the databases whose consumers have seen one of our sources feed the stream.
	readsThis map[streamInDatabase]bool
	// readsOther has those whose consumers have seen any other source feed a stream of that name.
	readsOther map[streamInDatabase]bool
}

type streamInDatabase struct {
	stream   string
	database string
}

func nameOf(place places.Place) group.Name {
	return group.Name{Stream: place.Stream, Group: place.Group}
}

// ownerOf judges the rows that a group has stored in a database.
func (o ownership) ownerOf(place places.Place) owner {
	if o.isReported[place] {
		return thisStream
	}
	where := streamInDatabase{stream: place.Stream, database: place.Database}
	// Sources are known for a database, not for each of its groups. They settle the matter only if none is ours.
	if o.readsOther[where] && !o.readsThis[where] {
		return otherStream
	}
	// This is one of our groups, and its database was never recorded, as right after an upgrade.
	name := nameOf(place)
	if o.isKnown[name] && !o.hasReported[name] {
		return thisStream
	}
	// The database consumes both streams, and this group is not among ours that could be in it.
	if o.readsOther[where] {
		return otherStream
	}
	return unknownOwner
}

// whyLeftAlone explains to the operator why rows that are not this stream's stay.
func (o ownership) whyLeftAlone(place places.Place) string {
	if o.ownerOf(place) == otherStream {
		return "that database consumes another stream of the same name"
	}
	const doubt = "it may belong to another namespace's stream of the same name. If it does not, "
	if o.isKnown[nameOf(place)] {
		return doubt + "the group has moved: remove what it left with `tailpost parked bury` and `tailpost dlq discard`"
	}
	// Creating the group makes it one of ours whose database was never recorded, which claims its rows.
	create := shell.Line("tailpost group create", place.Stream, place.Group)
	return doubt + fmt.Sprintf("run `%s` first, and drop that group afterwards", create)
}

// describeStored names the rows that a group has stored in a database.
func describeStored(name group.Name, database status.Database) string {
	return fmt.Sprintf("what group %q of stream %q has stored in database %q", name.Group, name.Stream, database.Name())
}

// loadOwnership gathers the evidence for the streams and databases within reach.
func loadOwnership(ctx context.Context, reach status.Reach) (ownership, error) {
	o := ownership{
		isReported:  map[places.Place]bool{},
		isKnown:     map[group.Name]bool{},
		hasReported: map[group.Name]bool{},
		readsThis:   map[streamInDatabase]bool{},
		readsOther:  map[streamInDatabase]bool{},
	}
	o.addGroups(reach)

	sourceIDs := sourceIDsOf(reach)
	for _, database := range reach.Databases {
		if err := o.addHorizons(ctx, database, sourceIDs); err != nil {
			return ownership{}, inDatabase(database, err)
		}
	}
	return o, nil
}

// addGroups does not go by reach.Places, which also has places that were only guessed from a group's name.
func (o ownership) addGroups(reach status.Reach) {
	reported := slices.Clone(reach.Seen.Places)
	for _, source := range reach.Sources {
		reported = append(reported, source.Record.Places...)
		for _, stream := range source.Record.Streams {
			for _, name := range stream.Groups {
				o.isKnown[group.Name{Stream: stream.Name, Group: name}] = true
			}
		}
	}
	for _, place := range reported {
		o.isReported[place] = true
		if place.Database != "" {
			o.hasReported[nameOf(place)] = true
		}
	}
	for _, seen := range reach.Seen.Groups {
		o.isKnown[seen.Name] = true
		if seen.Census != nil {
			o.hasReported[seen.Name] = true
		}
	}
}

// addHorizons reads which sources the database's consumers have seen. They keep a horizon for each source of a
// stream, to know which ids they may forget. Here it only serves to show where their events came from.
func (o ownership) addHorizons(ctx context.Context, database status.Database, sourceIDs []string) error {
	type horizon struct {
		Stream string
		Source string
	}
	const sql = `SELECT stream, source FROM tailpost.horizons`
	horizons, err := pg.All(ctx, database.DB, pgx.RowToStructByPos[horizon], sql)
	if err != nil {
		return err
	}
	for _, h := range horizons {
		where := streamInDatabase{stream: h.Stream, database: database.Identity}
		if slices.Contains(sourceIDs, h.Source) {
			o.readsThis[where] = true
		} else {
			o.readsOther[where] = true
		}
	}
	return nil
}

// sourceIDsOf returns the id of every source of the streams, within reach or not.
func sourceIDsOf(reach status.Reach) []string {
	var ids []string
	for _, source := range reach.Sources {
		ids = append(ids, source.Identity)
	}
	for _, place := range reach.Places {
		// A source's id is the identity of its database. Unlike a group's place, it is never guessed.
		if place.IsSource() {
			ids = append(ids, place.Database)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
