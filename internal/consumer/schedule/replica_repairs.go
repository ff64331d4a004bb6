package schedule

import (
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Repair brings one shard in Redis in line with the database. All but NoRepair end with the database's checkpoint
// replacing Redis's, which ends the shard's sessions of other histories.
type Repair uint8

// The kinds of Repair.
const (
	// NoRepair is for a shard that is in the database's history already.
	NoRepair Repair = iota
	// Relabel is for one on which the two agree. It does nothing but replace the checkpoint.
	Relabel
	// Verify is for one whose latest checkpoint Redis has lost, so that Redis cannot show whether the database has
	// gone back too. It makes sure that the stream goes on from where the database stands.
	Verify
	// Recheck is Verify for one whose database cannot have gone back. It reports no gap for what has been cleaned up.
	Recheck
	// SetBack has the group read again from the oldest entry that the database lacks. If the stream no longer has that
	// entry, it becomes a Resend.
	SetBack
	// Resend skips what is in the stream, and has the relays send all that the database lacks.
	Resend
)

// repairs returns one for each shard. The database must have begun the history for its present ticket and shard count,
// and have abandoned those of any loss.
func (a Accounts) repairs() []Repair {
	repairs := make([]Repair, a.Shards)
	for shard, saved := range a.Saved {
		isOfShard := func(c wire.Checkpoint) bool { return c.Shard == shard && c.Shards == a.Shards }
		index := slices.IndexFunc(a.Acknowledged, isOfShard)
		if index < 0 {
			repairs[shard] = a.repairWithoutCheckpoint(saved)
		} else {
			repairs[shard] = a.repairWithCheckpoint(saved, a.Acknowledged[index])
		}
		if repairs[shard] == Verify && slices.Contains(a.Confirmed, shard) {
			repairs[shard] = Recheck
		}
	}
	return repairs
}

// repairWithoutCheckpoint is for a shard that has none in Redis.
func (a Accounts) repairWithoutCheckpoint(saved wire.Checkpoint) Repair {
	switch {
	case slices.ContainsFunc(a.Acknowledged, a.isAbandoned):
		return Resend // the database has gone back, and the entries that it lost are in the keys of another shard count
	case saved.Number == 0:
		return Relabel // the group is new to this shard, or older than checkpoints
	default:
		return Verify
	}
}

func (a Accounts) repairWithCheckpoint(saved, acknowledged wire.Checkpoint) Repair {
	switch {
	case acknowledged.History == a.History.ID:
		return NoRepair
	case a.isAbandoned(acknowledged) && a.IsSource:
		return Resend // the stream may have events whose transactions were lost with the rest
	case a.isAbandoned(acknowledged):
		return SetBack
	case acknowledged.Number < saved.Number:
		return Verify
	default:
		return Relabel
	}
}
