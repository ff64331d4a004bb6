package batchlog

import (
	"encoding/binary"
	"time"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/wire"
)

// The columns of tailpost.read_log.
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

// postgresEpoch is 2000-01-01, from which Postgres counts time, in Unix microseconds.
const postgresEpoch = 946_684_800_000_000

const (
	// packingOverhead is at least what wire.Pack adds to an event's columns: their lengths, and the time as text.
	packingOverhead = 64
	// Blocks start small, since most reads are, and grow with the chunk.
	smallestBlock = 1 << 10
	largestBlock  = 128 << 10
)

// A chunkBuilder turns the rows of tailpost.read_log, in Postgres's binary format, into a chunk.
type chunkBuilder struct {
	chunk wire.Chunk
	// runIndex says where in chunk.Runs each stream is.
	runIndex map[string]int
	// block is the memory that the next event is packed into. Events share blocks, which spares an allocation
	// for each.
	block []byte
}

func newChunkBuilder(after wire.Position) chunkBuilder {
	return chunkBuilder{chunk: wire.Chunk{To: after}, runIndex: map[string]int{}}
}

// addRow takes the next row. It copies what it keeps, because the driver reuses the row's memory.
func (b *chunkBuilder) addRow(row [][]byte) {
	// A row without a stream opens each batch. It gives the position at which the batch's events will end.
	if row[colStream] == nil {
		b.chunk.To = wire.Position{Batch: bigint(row[colBatch]), ID: bigint(row[colID]), Token: uuid.UUID(row[colToken])}
		return
	}

	written := bigint(row[colCreatedAt]) + postgresEpoch
	event := wire.PackedEvent{
		Position: wire.Position{Batch: b.chunk.To.Batch, ID: bigint(row[colID]), Token: b.chunk.To.Token},
		Packed:   b.pack(row, time.UnixMicro(written)),
		Written:  written,
	}
	run := b.runOf(row[colStream])
	run.Events = append(run.Events, event)
	b.chunk.Bytes += len(event.Packed)
}

// pack packs an event into the present block, or into a new one if it might not fit.
func (b *chunkBuilder) pack(row [][]byte, written time.Time) wire.Packed {
	needed := packingOverhead
	for _, value := range row {
		needed += len(value)
	}
	if needed > cap(b.block)-len(b.block) {
		usualSize := min(b.chunk.Bytes+smallestBlock, largestBlock)
		b.block = make([]byte, 0, max(needed, usualSize))
	}
	start := len(b.block)
	b.block = wire.Pack(b.block, row[colEventID], row[colType], row[colKey], written, row[colPayload], row[colHeaders])
	return b.block[start:]
}

// runOf returns the stream's run, which it adds if there is none. The pointer is valid until the next call.
func (b *chunkBuilder) runOf(stream []byte) *wire.Run {
	index, ok := b.runIndex[string(stream)]
	if !ok {
		name := string(stream)
		index = len(b.chunk.Runs)
		b.chunk.Runs = append(b.chunk.Runs, wire.Run{Stream: name})
		b.runIndex[name] = index
	}
	return &b.chunk.Runs[index]
}

// bigint decodes a bigint, or the microseconds of a timestamptz.
func bigint(value []byte) int64 {
	return int64(binary.BigEndian.Uint64(value)) //nolint:gosec // it is signed on the wire
}
