package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/connect"
)

// A Fleet is the databases of one file, for a command that visits each once.
type Fleet struct {
	List
	// PasswordFile, unless empty, has the password of every database.
	PasswordFile string
}

// A Result is what a visit to one database came to.
type Result[T any] struct {
	Name  string
	Value T
	Err   error
}

const (
	// visitsAtOnce keeps a command from using up the connections of a server that has hundreds of the databases.
	visitsAtOnce = 8
	// After slowVisit, a visit no longer counts among those, so that databases that hang delay no others.
	slowVisit = time.Second
	// maxVisits bounds all visits, the slow ones too.
	maxVisits = 24
)

// Each visits every database, a few at a time. The results are in the order of the file, with its faults last.
func Each[T any](
	ctx context.Context, f Fleet, visit func(ctx context.Context, name string, db *pgxpool.Pool) (T, error),
) []Result[T] {
	results := make([]Result[T], len(f.Entries))
	quick := make(chan struct{}, visitsAtOnce)
	var visits errgroup.Group
	visits.SetLimit(maxVisits)
	for i, entry := range f.Entries {
		quick <- struct{}{}
		leave := func() { <-quick }
		visits.Go(func() error {
			becomingSlow := time.AfterFunc(slowVisit, leave)
			results[i] = visitOne(ctx, entry, f.PasswordFile, visit)
			wasQuick := becomingSlow.Stop()
			if wasQuick {
				leave()
			}
			return nil
		})
	}
	_ = visits.Wait() // The errors are in the results.

	for _, fault := range f.Faults {
		results = append(results, Result[T]{Name: fault.Name, Err: fault.Err})
	}
	return results
}

func visitOne[T any](
	ctx context.Context, entry Entry, passwordFile string, visit func(context.Context, string, *pgxpool.Pool) (T, error),
) Result[T] {
	db, err := connect.SmallPostgres(ctx, entry.URL, passwordFile)
	if err != nil {
		return Result[T]{Name: entry.Name, Err: err}
	}
	defer connect.Close(db)
	value, err := visit(ctx, entry.Name, db)
	return Result[T]{Name: entry.Name, Value: value, Err: err}
}

// ReadAll reads the status of each database, beside the shared servers.
func (f Fleet) ReadAll(ctx context.Context, shared status.Servers) []Reading {
	results := Each(ctx, f, func(ctx context.Context, _ string, db *pgxpool.Pool) (status.Status, error) {
		servers := shared
		servers.DB = db
		return readStatus(ctx, servers)
	})

	readings := make([]Reading, len(results))
	nameOfSource := map[string]string{}
	for i, result := range results {
		readings[i] = Reading{Name: result.Name, At: time.Now(), Err: result.Err}
		first, isTaken := nameOfSource[result.Value.Source]
		switch {
		case result.Err != nil:
		case isTaken:
			readings[i].Err = sameSourceError(first)
		default:
			readings[i].Status = result.Value
			nameOfSource[result.Value.Source] = result.Name
		}
	}
	return readings
}

// Siblings returns the other databases that feed a stream of the named one. It also returns an error for each database
// of which it could not tell.
func (f Fleet) Siblings(ctx context.Context, name string) (siblings []Entry, unknown []error) {
	const patience = 5 * time.Second
	outlines := Each(ctx, f, func(ctx context.Context, _ string, db *pgxpool.Pool) (catalog.Outline, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return catalog.LoadOutline(ctx, db)
	})

	own := outlines[slices.IndexFunc(outlines, func(r Result[catalog.Outline]) bool { return r.Name == name })]
	for i, other := range outlines {
		switch {
		case other.Name == name:
		case other.Err != nil:
			unknown = append(unknown, fmt.Errorf("database %q: %w", other.Name, other.Err))
		case shareAStream(own.Value, other.Value):
			siblings = append(siblings, f.Entries[i])
		}
	}
	return siblings, unknown
}

func shareAStream(a, b catalog.Outline) bool {
	inA := func(stream string) bool {
		_, found := slices.BinarySearch(a.Streams, stream)
		return found
	}
	return a.Namespace == b.Namespace && slices.ContainsFunc(b.Streams, inA)
}
