package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// ticketLapsed is the SQLSTATE with which tailpost.check_ticket refuses a ticket.
const ticketLapsed = "TP001"

const checkTicketSQL = `SELECT tailpost.check_ticket($1)`

// A Ticket stands for a stretch of time in which a database cannot have gone back. What a consumer has in memory, such
// as that a key's earlier events are applied, holds only as long as its ticket does. So its statements present it.
type Ticket struct {
	Text string
	// onLapse, unless nil, is called whenever the database refuses the ticket.
	onLapse func()
}

// drawTicket returns the database's current ticket. It fails while the database is being restored.
func drawTicket(ctx context.Context, db *pgxpool.Pool, timeout time.Duration, onLapse func()) (Ticket, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	text, err := pg.One(ctx, db, pgx.RowTo[string], `SELECT tailpost.draw_ticket()`)
	return Ticket{Text: text, onLapse: onLapse}, err
}

// noticeLapse tells the ticket's holder if the error is a refusal of the ticket.
func (t Ticket) noticeLapse(err error) {
	if pg.SQLState(err) == ticketLapsed && t.onLapse != nil {
		t.onLapse()
	}
}
