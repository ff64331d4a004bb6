// Package lane makes every decision of the relay: where each Redis key goes on from, what to trim from it, when to
// hold it, and in which order to call the servers so that a crash at any point loses nothing. It has no I/O, clock,
// goroutine or randomness.
//
// Committed events form one log in Postgres. The main path reads that log once, page by page, for all streams. A lane
// is one Redis key of a stream, and its marker, kept in Redis, says how far the log has been appended to that key.
// A lane that has trouble leaves the main path, reads the log by itself, and comes back once it has caught up.
//
// The caller gives a [Table] what has happened with [Table.Step], and asks what to do with [Table.Plan]. A plan has at
// most one [Call] to a server. The caller makes it, and gives the [Reply] to Step before anything else. A plan without
// a call means that the table is idle, and takes any other [Input].
//
// Each input starts a procedure, which is a list of tasks:
//
//	Page      mainpath.go, load.go, publish.go
//	CatchUp   catchup.go, check.go, clear.go
//	ReadDone  catchup.go, load.go
//	Tick      upkeep.go, move.go, check.go, save.go
//
// The scripts in testdata show the calls that result.
package lane
