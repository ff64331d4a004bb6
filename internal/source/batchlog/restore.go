package batchlog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// The sequencer finds new rows by their transaction ids, which mean nothing on another server. This file is
// about a database that was restored elsewhere, and about rows that were copied in.

const restoredSQL = `
	SELECT xmin <> writer::xid  -- the last batch was written anew, by a restore
	    OR ended_below > pg_snapshot_xmax(pg_current_snapshot())::text::bigint  -- transaction ids have gone back
	    OR reused_to IS NOT NULL  -- new rows may have reused old ids, and have yet to get new ones
	    OR todo_batch IS NOT NULL  -- the search for rows that are in no batch is under way
	FROM tailpost.log
	ORDER BY batch DESC
	LIMIT 1`

// Restored reports whether the transaction ids have changed or gone back, and sequencing has yet to find out
// which rows are in no batch. Until it has, nothing tells which events wait.
func Restored(ctx context.Context, db *pgxpool.Pool) (bool, error) {
	return pg.One(ctx, db, pgx.RowTo[bool], restoredSQL)
}

// missedSQL counts the rows that are in no batch, are not on the sequencer's list to do, and that it will not find.
const missedSQL = `
	SELECT count(*)
	FROM (SELECT * FROM tailpost.log ORDER BY batch DESC LIMIT 1) head,
	     unnest(tailpost.unlogged() - coalesce(head.todo, '{}')) id_range,
	     LATERAL (
	         SELECT id, txid FROM tailpost.outbox WHERE id >= lower(id_range) AND id < upper(id_range) OFFSET 0
	     ) event
	WHERE NOT (` + restoredSQL + `)
	  AND (
	      -- The sequencer takes these ids to be done.
	      event.id <= head.copied_to
	      -- It takes this transaction to be done.
	      OR tailpost.ended(head.ended_below, head.still_open) @> event.txid::text::bigint
	      -- The row is visible although its transaction has not ended, so that transaction did not write it.
	      OR NOT pg_visible_in_snapshot(event.txid, pg_current_snapshot())
	  )`

// Missed counts the rows that the sequencer has passed by, which happens only to rows that were
// inserted with a transaction id other than their own.
func Missed(ctx context.Context, db *pgxpool.Pool) (int64, error) {
	counts, err := queryByIndex(ctx, db, pgx.RowTo[int64], missedSQL)
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}

// rescanSQL adds an empty batch whose writer is not its own transaction, which makes the log look restored.
// It adds none while a real restore is still to be dealt with, since the new batch would hide that.
const rescanSQL = `
	INSERT INTO tailpost.log (batch, writer, ended_below, still_open, copied_to)
	SELECT batch + 1, '0', ended_below, still_open, copied_to
	FROM tailpost.log
	WHERE batch = (SELECT max(batch) FROM tailpost.log)
	  AND xmin = writer::xid
	  AND reused_to IS NULL`

// Rescan has the sequencer take in every row that is in no batch, as it does after a restore.
func Rescan(ctx context.Context, db *pgxpool.Pool) error {
	return pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(`SELECT pg_advisory_xact_lock(` + sequencerLock + `)`)
		b.Queue(rescanSQL)
	})
}
