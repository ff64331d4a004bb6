package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
)

// A Checkup has the doctor's findings for one database. Its JSON names are public.
type Checkup struct {
	Name     string           `json:"name"`
	Findings []status.Finding `json:"findings"`
}

// HasProblem reports whether any finding is a problem.
func (c Checkup) HasProblem() bool { return healthOf(c.Findings) == Problem }

// Doctor checks each database beside the shared servers, and returns the worst first. path is the file's, for the cures.
func (f Fleet) Doctor(ctx context.Context, shared status.Servers, path string) []Checkup {
	type examined struct {
		findings []status.Finding
		// source is empty if it could not be read.
		source string
	}
	const patience = 30 * time.Second
	results := Each(ctx, f, func(ctx context.Context, _ string, db *pgxpool.Pool) (examined, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		servers := shared
		servers.DB = db
		findings := servers.Doctor(ctx)
		if len(findings) == 1 {
			return examined{findings: findings}, nil // The database cannot be used, and that finding says why.
		}
		source, err := servers.SourceID(ctx)
		return examined{findings: findings, source: source}, err
	})

	nameOfSource := map[string]string{}
	for i, result := range results {
		source := result.Value.source
		if first, isTaken := nameOfSource[source]; isTaken {
			results[i].Err = sameSourceError(first)
		} else if source != "" {
			nameOfSource[source] = result.Name
		}
	}

	var checkups []Checkup
	for _, result := range results {
		findings := slices.DeleteFunc(result.Value.findings, func(f status.Finding) bool {
			return isAboutListedSources(f, nameOfSource)
		})
		if result.Err != nil {
			fault := status.Finding{Check: "databases", Level: status.Problem, Text: result.Err.Error(), Cure: cure.CheckPostgres()}
			findings = []status.Finding{fault}
		}
		checkups = append(checkups, Checkup{Name: result.Name, Findings: withFlags(findings, path, result.Name)})
	}
	slices.SortStableFunc(checkups, func(a, b Checkup) int {
		return cmp.Compare(healthOf(a.Findings).rank(), healthOf(b.Findings).rank())
	})
	return checkups
}
