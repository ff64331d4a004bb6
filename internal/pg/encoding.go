package pg

import "github.com/jackc/pgx/v5/pgconn"

// CarriesUTF8 reports whether Go's strings cross the connection unharmed: Postgres either knows that they are UTF-8,
// or converts nothing. Otherwise it would convert them from an encoding that they are not in.
func CarriesUTF8(conn *pgconn.PgConn) bool {
	client := conn.ParameterStatus("client_encoding")
	server := conn.ParameterStatus("server_encoding")
	return client == "UTF8" || client == server || client == "SQL_ASCII" || server == "SQL_ASCII"
}
