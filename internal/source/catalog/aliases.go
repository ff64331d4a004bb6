package catalog

import "github.com/tailpost/tailpost/internal/wire"

// These are defined in wire.
type (
	Lane             = wire.Lane
	Hold             = wire.Hold
	HoldKind         = wire.HoldKind
	Settings         = wire.Settings
	Mode             = wire.Mode
	EarlierMode      = wire.EarlierMode
	SettingsByStream = wire.SettingsByStream
)

// These are defined in wire.
const (
	Full       = wire.HoldFull
	NoMemory   = wire.HoldNoMemory
	BadKey     = wire.HoldBadKey
	Refused    = wire.HoldRefused
	Cloned     = wire.HoldCloned
	Resharding = wire.HoldResharding
	Disagreed  = wire.HoldDisagreed
	Removed    = wire.HoldRemoved
	Unread     = wire.HoldUnread
)

// These are defined in wire.
var (
	HoldKinds = wire.HoldKinds
	Defaults  = wire.DefaultSettings
)
