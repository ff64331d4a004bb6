package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

const beginLoweringSQL = `
	-- A relay that freezes must not keep its successor waiting for these locks.
	SET LOCAL idle_in_transaction_session_timeout = '5s';
	-- This is the lock of clean-up, so no events are deleted meanwhile. See beginAmendingSQL.
	SELECT pg_advisory_xact_lock(1952541036, 2), tailpost.commit_durably()`

const lowerFloorSQL = `
	UPDATE tailpost.lanes
	SET behind = true, floor_batch = $3, floor_id = $4, floor_token = $5
	WHERE stream = $1 AND shard = $2`

// LowerFloor lowers a saved lane's floor as far as the requests need, and returns the new floor. A request for events
// of which some may have been cleaned up lowers nothing, and is answered with a gap.
//
// It returns ErrStale if the revision is no longer the given one.
func LowerFloor(
	ctx context.Context, db *pgxpool.Pool, revision uuid.UUID, lane wire.Lane, requests []wire.Request,
) (floor wire.Position, gaps []wire.Gap, err error) {
	floor = lane.Floor
	err = pg.Transact(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, beginLoweringSQL); err != nil {
			return err
		}
		locked, err := tx.Exec(ctx, `SELECT FROM tailpost.relay WHERE revision = $1 FOR UPDATE`, revision)
		if err != nil {
			return err
		}
		if locked.RowsAffected() == 0 {
			return ErrStale
		}

		for _, request := range requests {
			answer, err := resending{tx: tx, lane: lane, request: request}.answer(ctx)
			if err != nil {
				return err
			}
			if answer.gap != "" {
				gaps = append(gaps, wire.Gap{Group: request.Group, Cause: answer.gap})
			} else {
				floor = wire.Earlier(floor, answer.from)
			}
		}
		if floor == lane.Floor {
			return nil
		}
		_, err = tx.Exec(ctx, lowerFloorSQL, lane.Stream, lane.Shard, floor.Batch, floor.ID, floor.Token)
		return err
	})
	if err != nil {
		return wire.Position{}, nil, fmt.Errorf("lower a floor to send events again: %w", err)
	}
	return floor, gaps, nil
}

// A resending works out the answer to one request.
type resending struct {
	tx      pgx.Tx
	lane    wire.Lane
	request wire.Request
}

// An answer has either the position after which the group needs the events, or the cause of a gap.
type answer struct {
	from wire.Position
	gap  string
}

func (r resending) answer(ctx context.Context) (answer, error) {
	asked, hasPosition := r.request.After.AnyPosition()
	if r.request.Precaution && !asked.Before(r.lane.Floor) {
		return answer{from: r.lane.Floor}, nil
	}
	began, err := r.whereGroupBegan(ctx)
	if err != nil {
		return answer{}, err
	}
	if !hasPosition && began.isAssumed && !r.request.AcceptsGap {
		return answer{gap: "The group's database has gone back to before it first recorded its progress. " +
			"It may lack events from before the upgrade of Tailpost, which cannot be sent to it again."}, nil
	}
	cleaned, err := r.position(ctx, cleanedSQL, r.lane.Stream, r.lane.Shards, r.lane.Shard)
	if err != nil {
		return answer{}, err
	}
	from := began.floor
	if hasPosition {
		inThisLog, err := r.inThisLog(ctx, asked, cleaned)
		if err != nil {
			return answer{}, err
		}
		from = wire.Later(from, inThisLog)
	}

	// The events up to the beginning may be sent along, since they are marked as not for the group. It lacks none.
	needsAfter := wire.Later(from, began.after)
	mayLackEvents := needsAfter.Before(cleaned) && needsAfter.Before(r.lane.Floor)
	if mayLackEvents && !r.request.AcceptsGap {
		const format = "The group's database has gone back. It may lack events since %s, " +
			"and the outbox has cleaned up those until %s."
		return answer{gap: fmt.Sprintf(format, formatTime(from), formatTime(cleaned))}, nil
	}
	return answer{from: wire.Later(from, cleaned)}, nil
}

func formatTime(p wire.Position) string { return p.Time().UTC().Format(time.RFC3339) }

const (
	// An event that was cleaned up under another count of shards may have been of any lane.
	cleanedSQL = `
		SELECT batch, id, token FROM tailpost.cleaned
		WHERE stream = $1 AND (shards <> $2 OR shard = $3)
		ORDER BY batch DESC, id DESC LIMIT 1`

	whereGroupBeganSQL = `
		SELECT floor_batch, floor_id, floor_token, after_batches, after_ids, assumed
		FROM tailpost.beginnings WHERE stream = $1 AND group_name = $2`
)

// An origin is where a group began on one lane.
type origin struct {
	// floor is a position from which the lane can be refilled. after is the last that the group did not get.
	floor, after wire.Position
	// isAssumed means that the group is older than its beginning, and may have got earlier events.
	isAssumed bool
}

func (r resending) whereGroupBegan(ctx context.Context) (origin, error) {
	var began origin
	var batches, ids []int64
	row := r.tx.QueryRow(ctx, whereGroupBeganSQL, r.lane.Stream, r.request.Group)
	err := row.Scan(&began.floor.Batch, &began.floor.ID, &began.floor.Token, &batches, &ids, &began.isAssumed)
	if errors.Is(err, pgx.ErrNoRows) {
		// The floor never rises past an event of a group that has not been recorded.
		return origin{floor: r.lane.Floor, after: r.lane.Floor}, nil
	}
	if err != nil {
		return origin{}, err
	}
	began.after = newBeginning(batches, ids).OnShard(r.lane.Shard, r.lane.Shards)
	return began, nil
}

const isInLogSQL = `SELECT tailpost.is_in_log($1, $2)`

// The minute allows for two servers whose clocks differ.
const sharedBatchSQL = `
	SELECT batch, $3::bigint, token FROM tailpost.log
	WHERE created_at < $2::timestamptz - interval '1 min' AND batch < $1
	ORDER BY created_at DESC LIMIT 1`

// inThisLog returns the position, if it is one of this log. Otherwise this database has gone back too, and has lost
// the position's batch. It then returns a position from before the two histories parted, which it tells by the time:
// every batch of the new history was sequenced after every batch of the lost one.
func (r resending) inThisLog(ctx context.Context, asked, cleaned wire.Position) (wire.Position, error) {
	var isInLog bool
	if err := r.tx.QueryRow(ctx, isInLogSQL, asked.Batch, asked.Token).Scan(&isInLog); err != nil {
		return wire.Position{}, err
	}
	if isInLog {
		return asked, nil
	}

	shared, err := r.position(ctx, sharedBatchSQL, asked.Batch, asked.Time(), int64(wire.EndOfBatch))
	if err != nil {
		return wire.Position{}, err
	}
	if cleaned.Time().Before(asked.Time()) {
		return wire.Later(shared, cleaned), nil
	}
	return shared, nil
}

// position runs a query for at most one position. It returns zero if there is none.
func (r resending) position(ctx context.Context, sql string, args ...any) (wire.Position, error) {
	var p wire.Position
	err := r.tx.QueryRow(ctx, sql, args...).Scan(&p.Batch, &p.ID, &p.Token)
	if errors.Is(err, pgx.ErrNoRows) {
		return wire.Position{}, nil
	}
	return p, err
}
