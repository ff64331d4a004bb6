package lane

import (
	"cmp"
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// save records the checkpoint and the lanes, if anything has changed. A failure ends the term.
func (t *Table) save() {
	rows := t.unsavedRows()
	if len(rows) > 0 || t.cursor != t.checkpoint {
		t.write(rows, t.agenda.fail)
	}
}

// confirm saves even if nothing has changed. Postgres refuses the save of a relay that has been replaced, or whose
// catalog an operator has changed, so success proves that this relay's picture is current. A failure ends the term.
func (t *Table) confirm() {
	t.write(t.unsavedRows(), t.agenda.fail)
}

// write saves the checkpoint and the rows. If that fails, it calls failed.
func (t *Table) write(rows []wire.Lane, failed func(error)) {
	ask(t, Save{Checkpoint: t.cursor, Lanes: rows}, func(done Done) {
		if done.Err != nil {
			failed(done.Err)
			return
		}
		t.checkpoint = t.cursor
		for _, row := range rows {
			t.streams[row.Stream].lanes[row.Shard].saved = row
		}
	})
}

// unsavedRows returns the lanes that have changed, by stream and shard.
func (t *Table) unsavedRows() []wire.Lane {
	var rows []wire.Lane
	for _, s := range t.streams {
		for _, l := range s.lanes {
			if !l.Equal(l.saved) {
				rows = append(rows, l.Lane)
			}
		}
	}
	slices.SortFunc(rows, func(a, b wire.Lane) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Shard, b.Shard))
	})
	return rows
}
