package batchlog

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Request asks for the events after one position and up to another.
type Request struct {
	// Anchor must still be in the log. Otherwise Postgres has gone back to an earlier state, and the read fails.
	Anchor         wire.Position
	After, Through wire.Position
	// Streams narrows the read. Nil means all streams.
	Streams []string
	// The read stops at the event that reaches either limit.
	MaxBytes, MaxEvents int64
	// Patience is how long Postgres may take to begin its answer, unless it is found to be sequencing.
	Patience time.Duration
}

// End is beyond every position.
var End = wire.Position{Batch: wire.EndOfBatch, ID: wire.EndOfBatch}

// Read reads events that have been sequenced.
func Read(ctx context.Context, db *pgxpool.Pool, request Request) (wire.Chunk, error) {
	chunk, _, err := read(ctx, db, request, false)
	return chunk, err
}

// SequenceAndRead takes a step of sequencing and then reads, in one round trip. It also returns the snapshot
// that the log has reached, or More. Until Snapshot returns something else, there is nothing more to sequence.
func SequenceAndRead(ctx context.Context, db *pgxpool.Pool, request Request) (wire.Chunk, string, error) {
	return read(ctx, db, request, true)
}

// read is the path of every event. It uses pgconn, the layer below pgx and pg.Run, to get binary results
// whatever the pool's query mode is, and to copy each payload only once.
func read(ctx context.Context, db *pgxpool.Pool, request Request, sequenceFirst bool) (wire.Chunk, string, error) {
	ctx, heard, stop := silenceLimit(db, request.Patience, sequenceFirst).Watch(ctx)
	defer stop()
	conn, err := pg.Acquire(ctx, db)
	if err != nil {
		return wire.Chunk{}, "", err
	}
	defer conn.Release()
	params, err := request.params(conn.Conn().TypeMap())
	if err != nil {
		return wire.Chunk{}, "", err
	}

	// Sequencing commits before the read begins, because a batch that could still roll back must not reach Redis.
	statements := inTransaction(statement{sql: readSQLFor(conn.Conn().PgConn()), params: params})
	if sequenceFirst {
		statements = append(inTransaction(statement{sql: sequenceSQL}), statements...)
	}
	results, err := send(ctx, conn.Conn(), statements)
	if err != nil {
		return wire.Chunk{}, "", fmt.Errorf("read the log: %w", cmp.Or(context.Cause(ctx), err))
	}

	var snapshot string
	builder := newChunkBuilder(request.After)
	for results.NextResult() {
		rows := results.ResultReader()
		for rows.NextRow() {
			heard()
			row := rows.Values()
			if len(row) == 1 { // only sequenceSQL returns a single column
				snapshot = string(row[0])
			} else {
				builder.addRow(row)
			}
		}
		_, _ = rows.Close() // results.Close repeats the error
	}
	if err := results.Close(); err != nil {
		conn.Release() // NamePolicies needs a connection, and the pool may have no other
		err = pg.NamePolicies(ctx, db, err)
		return wire.Chunk{}, "", fmt.Errorf("read the log: %w", cmp.Or(context.Cause(ctx), err))
	}
	return builder.chunk, snapshot, nil
}

// A statement is SQL with its arguments as text.
type statement struct {
	sql    string
	params [][]byte
}

// inTransaction puts a statement in a transaction like that of pg.Run.
func inTransaction(s statement) []statement {
	return []statement{{sql: pg.Begin}, {sql: pg.Unlimit}, {sql: pg.SeeAllRows}, s, {sql: `COMMIT`}}
}

// send sends the statements together, and asks for binary results. It has the connection keep them prepared if it can,
// because parsing and planning them would be a fifth of a poll's work.
func send(ctx context.Context, conn *pgx.Conn, statements []statement) (*pgconn.MultiResultReader, error) {
	mayPrepare, err := pg.MayPrepare(ctx, conn)
	if err != nil {
		return nil, err
	}
	binary := []int16{pgtype.BinaryFormatCode}
	var batch pgconn.Batch
	for _, s := range statements {
		if !mayPrepare {
			batch.ExecParams(s.sql, s.params, nil, nil, binary)
			continue
		}
		prepared, err := conn.Prepare(ctx, s.sql, s.sql) // Only the first call on a connection reaches Postgres.
		if err != nil {
			return nil, err
		}
		batch.ExecStatement(prepared, s.params, nil, binary)
	}
	return conn.PgConn().ExecBatch(ctx, &batch), nil
}

const (
	// Request.params has the arguments of both.
	readSQL       = `SELECT * FROM tailpost.read_log($1, $2, $3, $4, $5, $6, $7, $8, $9)`
	readAsUTF8SQL = `
		SELECT batch, token, id, tailpost.utf8(stream), tailpost.utf8(event_id), tailpost.utf8(type),
		       tailpost.utf8(key), created_at, payload, tailpost.utf8(headers)
		FROM tailpost.read_log($1, $2, $3, $4, $5, $6, $7, $8, $9)`
)

// readSQLFor picks the query that returns UTF-8. Redis must get that whatever Postgres stores, or one key would
// become two. The usual database is spared the cost of converting.
func readSQLFor(conn *pgconn.PgConn) string {
	if conn.ParameterStatus("server_encoding") == "UTF8" {
		return readSQL
	}
	return readAsUTF8SQL
}

// params returns the arguments of tailpost.read_log, as text.
func (r Request) params(types *pgtype.Map) ([][]byte, error) {
	streams, err := types.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, r.Streams, nil)
	if err != nil {
		return nil, err
	}
	number := func(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
	return [][]byte{
		number(r.Anchor.Batch),
		[]byte(r.Anchor.Token.String()),
		number(r.After.Batch),
		number(r.After.ID),
		number(r.Through.Batch),
		number(r.Through.ID),
		streams,
		number(r.MaxBytes),
		number(r.MaxEvents),
	}, nil
}
