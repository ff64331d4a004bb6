// Package batchlog turns committed outbox rows into one durable total order, and reads it back.
// The work is in the SQL functions of the migrations.
package batchlog

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Request asks for the events after one position and up to another.
type Request struct {
	// Anchor must still be in the log, or Postgres has gone back and the read fails.
	Anchor         wire.Position
	After, Through wire.Position
	// Streams narrows the read. Nil means all.
	Streams []string
	// The read stops at the event that reaches either limit.
	MaxBytes, MaxEvents int64
	// Patience is how long Postgres may take to begin its answer, unless it is found to be sequencing.
	Patience time.Duration
}

// End is beyond every position.
var End = wire.Position{Batch: wire.EndOfBatch, ID: wire.EndOfBatch}

const (
	sequenceSQL = `SELECT tailpost.sequence()`
	readSQL     = `SELECT * FROM tailpost.read_log($1, $2, $3, $4, $5, $6, $7, $8, $9)`
	// Redis gets UTF-8 whatever Postgres stores, or one key would become two.
	readAsUTF8SQL = `
		SELECT batch, token, id, tailpost.utf8(stream), tailpost.utf8(event_id), tailpost.utf8(type), tailpost.utf8(key),
		       created_at, payload, tailpost.utf8(headers)
		FROM tailpost.read_log($1, $2, $3, $4, $5, $6, $7, $8, $9)`
)

// readSQLFor spares the usual database the cost of converting.
func readSQLFor(conn *pgconn.PgConn) string {
	if conn.ParameterStatus("server_encoding") == "UTF8" {
		return readSQL
	}
	return readAsUTF8SQL
}

// Read reads what has been sequenced.
func Read(ctx context.Context, db *pgxpool.Pool, r Request) (Chunk, error) {
	chunk, _, err := read(ctx, db, r, false)
	return chunk, err
}

// SequenceAndRead first takes a step of sequencing, in the same round trip. Until Snapshot differs
// from what it returns, there is nothing more to sequence.
func SequenceAndRead(ctx context.Context, db *pgxpool.Pool, r Request) (Chunk, string, error) {
	return read(ctx, db, r, true)
}

// read goes below pgx, to get binary results whatever the pool's query mode, and to copy each
// payload once.
func read(ctx context.Context, db *pgxpool.Pool, r Request, sequence bool) (chunk Chunk, snapshot string, err error) {
	ctx, heard, stop := watch(ctx, db, r.Patience, sequence)
	defer stop()
	conn, err := pg.Acquire(ctx, db)
	if err != nil {
		return chunk, "", err
	}
	defer conn.Release()
	params, err := r.params(conn.Conn().TypeMap())
	if err != nil {
		return chunk, "", err
	}

	var batch pgconn.Batch
	transaction := func(sql string, params [][]byte) {
		batch.ExecParams(pg.Begin, nil, nil, nil, nil)
		batch.ExecParams(pg.Unlimit, nil, nil, nil, nil)
		batch.ExecParams(pg.SeeAllRows, nil, nil, nil, nil)
		batch.ExecParams(sql, params, nil, nil, []int16{pgtype.BinaryFormatCode})
		batch.ExecParams(`COMMIT`, nil, nil, nil, nil)
	}
	// Two transactions: a batch that could still roll back must not reach Redis.
	if sequence {
		transaction(sequenceSQL, nil)
	}
	transaction(readSQLFor(conn.Conn().PgConn()), params)

	b := builder{Chunk: Chunk{To: r.After}, runOf: map[string]int{}}
	results := conn.Conn().PgConn().ExecBatch(ctx, &batch)
	for results.NextResult() {
		rows := results.ResultReader()
		for rows.NextRow() {
			heard()
			if row := rows.Values(); len(row) == 1 {
				snapshot = string(row[0])
			} else {
				b.add(row)
			}
		}
		_, _ = rows.Close() // results.Close repeats the error
	}
	if err := results.Close(); err != nil {
		conn.Release() // Naming a policy needs a connection, and the pool may have no other.
		err = pg.NamePolicies(ctx, db, err)
		return chunk, "", fmt.Errorf("read the log: %w", cmp.Or(context.Cause(ctx), err))
	}
	return b.Chunk, snapshot, nil
}

func (r Request) params(types *pgtype.Map) ([][]byte, error) {
	streams, err := types.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, r.Streams, nil)
	number := func(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
	return [][]byte{
		number(r.Anchor.Batch), []byte(r.Anchor.Token.String()), number(r.After.Batch), number(r.After.ID),
		number(r.Through.Batch), number(r.Through.ID), streams, number(r.MaxBytes), number(r.MaxEvents),
	}, err
}

// The columns of read_log.
const (
	colBatch = iota
	colToken
	colID
	colStream
	colEventID
	colType
	colKey
	colCreatedAt
	colPayload
	colHeaders
)

// postgresEpoch is 2000-01-01 in Unix microseconds.
const postgresEpoch = 946_684_800_000_000

type builder struct {
	Chunk
	runOf map[string]int
	// Events are packed into shared blocks, which spares an allocation for each.
	block []byte
}

func (b *builder) add(row [][]byte) {
	bigint := func(col int) int64 { return int64(binary.BigEndian.Uint64(row[col])) } //nolint:gosec // it is signed on the wire
	if row[colStream] == nil {
		b.To = wire.Position{Batch: bigint(colBatch), ID: bigint(colID), Token: uuid.UUID(row[colToken])}
		return
	}

	size := 64
	for _, value := range row {
		size += len(value)
	}
	if size > cap(b.block)-len(b.block) {
		b.block = make([]byte, 0, max(size, min(b.Bytes+1<<10, 128<<10)))
	}
	start, written := len(b.block), bigint(colCreatedAt)+postgresEpoch
	b.block = wire.Pack(b.block, row[colEventID], row[colType], row[colKey], time.UnixMicro(written), row[colPayload], row[colHeaders])

	run, ok := b.runOf[string(row[colStream])]
	if !ok {
		run = len(b.Runs)
		b.Runs = append(b.Runs, Run{Stream: string(row[colStream])})
		b.runOf[b.Runs[run].Stream] = run
	}
	position := wire.Position{Batch: b.To.Batch, ID: bigint(colID), Token: b.To.Token}
	b.Runs[run].Events = append(b.Runs[run].Events, Event{Position: position, Packed: b.block[start:], Written: written})
	b.Bytes += len(b.block) - start
}
