package handler

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
)

// Tx.Conn has to return a *pgx.Conn, which is a struct and cannot be wrapped. This file holds a handler
// that takes it to the terms of the loan all the same. No other handler pays for that.

// standIn moves the connection to a new pgx.Conn for the rest of the call, so that recallConn can
// close the one that the handler has seen.
func (l *loan) standIn() *pgx.Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isOver {
		return closedConn()
	}
	if l.home == nil {
		l.home = l.conn
		l.conn = new(*l.home)
	}
	return l.conn
}

// watchedConn returns the stand-in, and has pgx report each message that goes over it.
func (l *loan) watchedConn() *pgx.Conn {
	conn := l.standIn()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isOver && !l.isWatched {
		l.isWatched = true
		l.executed = map[string]bool{}
		l.reach = max(l.reach, reachesTransaction) // what a cached statement does is known only after the call
		watch := watcher{loan: l, socket: conn.PgConn().Conn()}
		conn.PgConn().Frontend().Trace(watch, pgproto3.TracerOptions{SuppressTimestamps: true})
	}
	return conn
}

// recallConn undoes watchedConn and standIn, once the call is over. The Conn that the handler saw is left closed.
func (l *loan) recallConn() {
	l.mu.Lock()
	l.isRecalled = true
	l.mu.Unlock()
	// pgx finishes closing a broken connection in a goroutine, which still uses the trace.
	if l.isWatched && !l.conn.IsClosed() {
		l.conn.PgConn().Frontend().Untrace()
	}
	if l.isCut {
		_ = l.conn.Close(context.Background()) // pgx may not have noticed, and the pool must drop it
	}
	if l.home != nil {
		*l.home = *l.conn
		*l.conn = *closedConn()
	}
}

// A watcher reads pgx's trace, which has a line for each message before it is sent or acted on.
// It cannot refuse a message, so it closes the socket.
type watcher struct {
	loan   *loan
	socket net.Conn
}

func (w watcher) Write(line []byte) (int, error) {
	found := reachesNothing
	preparedName := ""
	switch {
	case bytes.HasPrefix(line, []byte("F\tBind\t")):
		preparedName = boundStatement(line)
	case bytes.HasPrefix(line, []byte("F\tQuery\t")):
		found = reachOf(lastQuoted(line, `"`), w.loan.known)
	case bytes.HasPrefix(line, []byte("F\tParse\t")):
		found = reachOf(lastQuoted(line, `" "`), w.loan.known)
	case bytes.HasPrefix(line, []byte("B\tReadyForQuery\t")) && bytes.HasSuffix(line, []byte(" I\n")):
		found = endsTransaction // the server says that it is idle, and so in no transaction
	}

	w.loan.mu.Lock()
	defer w.loan.mu.Unlock()
	if w.loan.isRecalled {
		return len(line), nil
	}
	if preparedName != "" {
		w.loan.executed[preparedName] = true
	}
	isFromClient := line[0] == 'F' // for "frontend"; the server's lines begin with B
	if found == endsTransaction || (w.loan.askedRollback && isFromClient) {
		w.loan.triedToEnd = true
		w.loan.isCut = true
		_ = w.socket.Close()
	} else {
		w.loan.reach = max(w.loan.reach, found)
	}
	return len(line), nil
}

// lastQuoted returns the SQL in a line of the trace: what stands between the opening and the last quote.
func lastQuoted(line []byte, opening string) string {
	_, rest, _ := bytes.Cut(line, []byte(opening))
	return string(rest[:max(bytes.LastIndexByte(rest, '"'), 0)])
}

// boundStatement returns the name of the prepared statement in a Bind line of the trace, which follows the portal's.
func boundStatement(line []byte) string {
	_, afterPortal, _ := bytes.Cut(line, []byte(`" "`))
	name, _, _ := bytes.Cut(afterPortal, []byte(`"`))
	return string(name)
}

// reachOfPrepared returns the longest reach among the connection's prepared statements with these names.
// It asks Postgres for their text, which pgx sent only once: perhaps for an earlier event, or for the application.
func reachOfPrepared(ctx context.Context, conn *pgx.Conn, names []string, known *functions) (reach, error) {
	// The call has succeeded, so its work is to be committed even during a shutdown.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	rows, _ := conn.Query(ctx, `SELECT statement FROM pg_catalog.pg_prepared_statements WHERE name = ANY ($1::text[])`, names)
	statements, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return reachesSession, fmt.Errorf("read the statements that the handler ran: %w", err)
	}
	longest := reachesNothing
	if len(statements) < len(names) {
		longest = reachesSession // one has been deallocated, or a pooler has renamed it
	}
	for _, sql := range statements {
		longest = max(longest, reachOf(sql, known))
	}
	return longest, nil
}

// closedConn returns a connection on which every statement fails. pgx makes a Conn only by connecting,
// so this one has connected to a greeting in memory.
func closedConn() *pgx.Conn {
	ctx := context.Background()
	conn, err := pgx.ConnectConfig(ctx, greetingConfig())
	if err != nil {
		panic("tailpost: pgx no longer accepts the greeting in memory: " + err.Error())
	}
	_ = conn.Close(ctx)
	return conn
}

var greetingConfig = sync.OnceValue(func() *pgx.ConnConfig {
	// Each of these would otherwise be taken from the environment, and could make the connection fail.
	cfg, err := pgx.ParseConfig("host=127.0.0.1 user=none password=none sslmode=disable sslnegotiation=postgres " +
		"target_session_attrs=any channel_binding=disable min_protocol_version=3.0 max_protocol_version=3.0 " +
		"sslcertmode=disable connect_timeout=0 require_auth='' statement_cache_capacity=1 description_cache_capacity=1")
	if err != nil {
		panic("tailpost: pgx no longer accepts the settings of the greeting in memory: " + err.Error())
	}
	cfg.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go greet(server)
		return client, nil
	}
	return cfg
})

// greet plays a server that accepts any client, and then ignores it.
func greet(client net.Conn) {
	defer client.Close()
	backend := pgproto3.NewBackend(client, client)
	_, _ = backend.ReceiveStartupMessage()
	backend.Send(&pgproto3.AuthenticationOk{})
	backend.Send(&pgproto3.ReadyForQuery{TxStatus: statusIdle})
	_ = backend.Flush()
	_, _ = io.Copy(io.Discard, client)
}
