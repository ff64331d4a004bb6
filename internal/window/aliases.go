package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/wire"
)

// These are defined in wire.
type (
	Limit    = wire.Limit
	Append   = wire.Append
	Appended = wire.Appended
	Tend     = wire.Check
	Tended   = wire.Checked
	Reset    = wire.Reset
	Stretch  = wire.Stretch
	Layout   = wire.Layout
)

// These are defined in wire.
var (
	ErrMoved = wire.ErrMoved
	ErrFull  = wire.ErrFull
	Whole    = wire.WholeStream
)

// Tend is CheckAndTrim.
func (w Window) Tend(ctx context.Context, checks []wire.Check) []wire.Checked {
	return w.CheckAndTrim(ctx, checks)
}
