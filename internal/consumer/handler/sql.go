package handler

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// OpenSQL returns a database/sql view of the pool, for handlers that take an *sql.Tx. It keeps no
// connection of its own, and is good for nothing but lending transactions.
func OpenSQL(pool *pgxpool.Pool) *sql.DB {
	db := sql.OpenDB(connector{Connector: stdlib.GetPoolConnector(pool)})
	db.SetMaxIdleConns(0)
	return db
}

// Beneath returns the pgx connection of one from OpenSQL.
func Beneath(view *sql.Conn) (conn *pgx.Conn) {
	_ = view.Raw(func(c any) error {
		conn = c.(*sqlConn).Conn.Conn() //nolint:forcetypeassert // it is the connector's
		return nil
	})
	return conn
}

// lendSQL returns an *sql.Tx whose statements pass the loan.
func lendSQL(ctx context.Context, view *sql.Conn, l *loan) (*sql.Tx, error) {
	err := view.Raw(func(c any) error {
		c.(*sqlConn).loan = l //nolint:forcetypeassert // it is the connector's
		return nil
	})
	if err != nil {
		return nil, err
	}
	// database/sql ends a transaction with the context that began it.
	return view.BeginTx(context.WithoutCancel(ctx), nil)
}

type connector struct{ driver.Connector }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &sqlConn{Conn: conn.(*stdlib.Conn)}, nil //nolint:forcetypeassert // it is stdlib's connector
}

// An sqlConn passes each statement through the loan of the current call.
type sqlConn struct {
	*stdlib.Conn
	loan *loan
}

func (c *sqlConn) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) {
	return sqlTx{loan: c.loan}, nil
}

// An sqlTx sends nothing: BEGIN, COMMIT and ROLLBACK are left to the kit. After either of its methods,
// database/sql itself refuses every statement, and the loan does not hear of them.
type sqlTx struct{ loan *loan }

func (t sqlTx) Commit() error   { return t.loan.refuseCommit() }
func (t sqlTx) Rollback() error { return t.loan.refuseRollback() }

func (c *sqlConn) enter(ctx context.Context, query string, named []driver.NamedValue) error {
	args := make([]any, len(named))
	for i := range named {
		args[i] = named[i].Value
	}
	_, err := c.loan.enter(ctx, statement{sql: query, args: args})
	return err
}

func (c *sqlConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.enter(ctx, query, args); err != nil {
		return nil, err
	}
	defer c.loan.leave()
	return c.Conn.ExecContext(ctx, query, args)
}

func (c *sqlConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.enter(ctx, query, args); err != nil {
		return nil, err
	}
	defer c.loan.leave()
	return c.Conn.QueryContext(ctx, query, args)
}

func (c *sqlConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	prepared, err := c.Conn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return sqlStmt{Stmt: prepared, conn: c, query: query}, nil
}

// An sqlStmt runs through its sqlConn. pgx finds the prepared statement by its text.
type sqlStmt struct {
	driver.Stmt
	conn  *sqlConn
	query string
}

func (s sqlStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.ExecContext(ctx, s.query, args)
}

func (s sqlStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.QueryContext(ctx, s.query, args)
}
