package batchlog

import "github.com/tailpost/tailpost/internal/wire"

// These are defined in wire.
type (
	Chunk = wire.Chunk
	Run   = wire.Run
	Event = wire.PackedEvent
)

// These are defined in wire.
var (
	CountThrough = wire.CountThrough
)
