package action

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
)

// An inventory lists what the groups in a scope have stored. It is what a drop shows, checks again, and then deletes.
type inventory struct {
	// shares has what belongs to the scope's streams in databases.
	shares []share
	// redisLetters counts the dead letters of the groups that have no database.
	redisLetters map[group.Name]int64
	// leftAlone describes what is stored under the same stream names, but is not known to be theirs.
	leftAlone []string
	// places are the streams' places: those that were reported, and those of the shares.
	places []places.Place
}

// A share is what one group of one stream has stored in one database.
type share struct {
	database status.Database
	name     group.Name
	letters  int64
	parked   int64
	// lastLetterID and lastWaitSince rise with each new letter and waiting key, even if an older one has gone.
	lastLetterID  int64
	lastWaitSince time.Time
}

func (s share) place() places.Place {
	return places.Place{Stream: s.name.Stream, Group: s.name.Group, Database: s.database.Identity}
}

// takeInventory covers the streams within reach: one group of each or, if onlyGroup is empty, all of them.
func (a Admin) takeInventory(ctx context.Context, reach status.Reach, onlyGroup string) (inventory, error) {
	owners, err := loadOwnership(ctx, reach)
	if err != nil {
		return inventory{}, err
	}
	found := inventory{leftAlone: []string{}}
	for _, place := range reach.Places {
		if owners.isReported[place] {
			found.places = append(found.places, place)
		}
	}

	for _, database := range reach.Databases {
		shares, err := loadShares(ctx, database, reach.Streams, onlyGroup)
		if err != nil {
			return inventory{}, inDatabase(database, err)
		}
		for _, s := range shares {
			if owners.ownerOf(s.place()) == thisStream {
				found.shares = append(found.shares, s)
				found.places = append(found.places, s.place())
			} else {
				note := describeStored(s.name, database) + ": " + owners.whyLeftAlone(s.place())
				found.leftAlone = append(found.leftAlone, note)
			}
		}
	}

	found.redisLetters, err = a.countRedisLetters(ctx, reach, onlyGroup)
	return found, err
}

// sharesSQL has a row for each group of the namespace $1 that has stored anything for the streams $2.
// $3 is one group, or empty for all.
const sharesSQL = `
	SELECT s.stream, s.group_name,
	       letters.count, coalesce(queues.parked, 0), coalesce(letters.last_id, 0), coalesce(queues.last_since, 'epoch')
	FROM tailpost.subscriptions s
	LEFT JOIN (
	    SELECT subscription, sum(events)::bigint AS parked, max(since) AS last_since
	    FROM tailpost.waiting GROUP BY subscription) queues ON queues.subscription = s.id
	LEFT JOIN LATERAL (SELECT true AS found FROM ` + store.NewestID + ` newest) ids ON true
	CROSS JOIN LATERAL (
	    SELECT count(*), max(id) AS last_id FROM tailpost.dead_letters WHERE subscription = s.id) letters
	WHERE coalesce(s.namespace, $1) = $1 AND s.stream IN (SELECT unnest($2::text[])) AND $3 IN ('', s.group_name)
	  AND (ids.found OR letters.count > 0 OR queues.subscription IS NOT NULL OR s.revision > 0)
	ORDER BY s.stream, s.group_name`

func loadShares(ctx context.Context, database status.Database, streams []string, onlyGroup string) ([]share, error) {
	scan := func(row pgx.CollectableRow) (share, error) {
		s := share{database: database}
		err := row.Scan(&s.name.Stream, &s.name.Group, &s.letters, &s.parked, &s.lastLetterID, &s.lastWaitSince)
		return s, err
	}
	return pg.All(ctx, database.DB, scan, sharesSQL, string(database.Namespace), streams, onlyGroup)
}

// countRedisLetters needs no test of ownership, because keys in Redis carry their namespace.
func (a Admin) countRedisLetters(
	ctx context.Context, reach status.Reach, onlyGroup string,
) (map[group.Name]int64, error) {
	filter := deadletter.Filter{Group: onlyGroup}
	if len(reach.Streams) == 1 {
		filter.Stream = reach.Streams[0]
	}
	counts, err := deadletter.Redis{Redis: a.Redis}.Counts(ctx, filter)
	if err != nil {
		return nil, err
	}
	letters := map[group.Name]int64{}
	for _, count := range counts {
		if reach.HasStream(count.Stream) {
			letters[group.Name{Stream: count.Stream, Group: count.Group}] = count.Letters
		}
	}
	return letters, nil
}

func (inv inventory) totalRedisLetters() int64 {
	var total int64
	for _, letters := range inv.redisLetters {
		total += letters
	}
	return total
}

// refuseGrowth fails if an event has died or been parked since the earlier inventory, which the operator has seen.
func (inv inventory) refuseGrowth(earlier inventory) error {
	// A copy of a database has its original's identity, so the name is needed too.
	type shareID struct {
		place        places.Place
		databaseName string
	}
	earlierShares := map[shareID]share{}
	for _, s := range earlier.shares {
		earlierShares[shareID{place: s.place(), databaseName: s.database.Name()}] = s
	}
	for _, now := range inv.shares {
		then := earlierShares[shareID{place: now.place(), databaseName: now.database.Name()}]
		moreLetters := now.letters > then.letters || now.lastLetterID > then.lastLetterID
		newQueue := now.parked > 0 && now.lastWaitSince.After(then.lastWaitSince)
		if moreLetters || newQueue || now.parked > then.parked {
			return storedMoreError(now.name)
		}
	}
	for name, letters := range inv.redisLetters {
		if letters > earlier.redisLetters[name] {
			return storedMoreError(name)
		}
	}
	return nil
}

func storedMoreError(name group.Name) error {
	return fmt.Errorf("nothing was done, because group %q of stream %q has stored more since the count: "+
		"stop its consumers, and run the command again", name.Group, name.Stream)
}

// recordPlaces saves the places in every source. A drop does this first, because it deletes the consumers' reports
// from Redis, and those may be all that tells of a database.
func (inv inventory) recordPlaces(ctx context.Context, reach status.Reach) error {
	for _, source := range reach.Sources {
		// Save ignores a record that is out of date, as the plan's may be by now.
		record, err := places.Load(ctx, source.DB, reach.Streams)
		if err != nil {
			return inDatabase(source.Database, err)
		}
		if err := places.Save(ctx, source.DB, record, inv.places); err != nil {
			return inDatabase(source.Database, err)
		}
	}
	return nil
}

// purgeDatabases deletes the shares: their parked events, dead letters and processed ids.
func (inv inventory) purgeDatabases(ctx context.Context) error {
	// One purge covers all of a group's streams, so that it reads the inbox once.
	type groupInDatabase struct {
		group    string
		database status.Database
	}
	streamsOf := map[groupInDatabase][]string{}
	for _, s := range inv.shares {
		if err := s.emptyQueues(ctx); err != nil {
			return inDatabase(s.database, err)
		}
		where := groupInDatabase{group: s.name.Group, database: s.database}
		streamsOf[where] = append(streamsOf[where], s.name.Stream)
	}
	for where, streams := range streamsOf {
		if err := where.database.Operator().Purge(ctx, streams, where.group); err != nil {
			return inDatabase(where.database, err)
		}
	}
	return nil
}

// emptyQueues deletes each key's parked events in one transaction. Purge deletes rows in any order, so a consumer
// could find a key's later events without the earlier ones, and apply them.
func (s share) emptyQueues(ctx context.Context) error {
	if s.parked == 0 {
		return nil
	}
	const sql = `SELECT id FROM tailpost.waiting_keys WHERE subscription = ` + deadletter.SubscriptionID
	keyIDs, err := pg.All(ctx, s.database.DB, pgx.RowTo[[]byte], sql,
		string(s.database.Namespace), s.name.Stream, s.name.Group)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(keyIDs, 1000) {
		if err := s.database.Operator().EraseParked(ctx, some); err != nil {
			return err
		}
	}
	return nil
}
