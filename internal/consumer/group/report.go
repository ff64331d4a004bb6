package group

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// Each group has a hash of reports, in the form that dated.go describes, with documents in JSON. It has a field for
// each member, named by its id, and one for the census. The census stays when the members have gone, so that an
// autoscaler can see that there is work for them.
const censusField = "census"

// A Census counts what a group keeps in its database or, if it has none, in Redis.
type Census struct {
	// Database is the identity of that database.
	Database    string `json:"database,omitzero"`
	DeadLetters int64  `json:"dead_letters"`
	// Retries counts the dead letters whose retry has been asked for.
	Retries int64 `json:"retries"`
	// Parked counts all parked events, and Due those whose key is not held.
	Parked      int64 `json:"parked"`
	Due         int64 `json:"due"`
	ParkedBytes int64 `json:"parked_bytes"`
	Keys        int64 `json:"keys"`
	HeldKeys    int64 `json:"held_keys"`
	// Oldest is the event or dead letter behind which a key has waited longest.
	Oldest Waiter `json:"oldest,omitzero"`
}

// A Waiter is an event that keeps its key waiting.
type Waiter struct {
	EventID string    `json:"event_id"`
	Key     string    `json:"key"`
	Error   string    `json:"error"`
	Since   time.Time `json:"since"`
}

// A Report is what one member says of itself.
type Report struct {
	Name string `json:"name"`
	// Version is the schema version that it was built for.
	Version  int    `json:"version"`
	Database string `json:"database,omitzero"`
	// Unavailable, unless zero, is when its oldest outage began. That is of events of one Type, which fail with Error.
	// MoreTypes counts the other types that are in an outage.
	Unavailable time.Time `json:"unavailable,omitzero"`
	Type        string    `json:"type,omitzero"`
	MoreTypes   int       `json:"more_types,omitzero"`
	Error       string    `json:"error,omitzero"`
	ParkingFull bool      `json:"parking_full,omitzero"`
	// Trouble says why it cannot work, if it cannot.
	Trouble string `json:"trouble,omitzero"`
}

// Publish replaces the member's reports. It takes one for each of its streams, in the same order.
func (m Member) Publish(ctx context.Context, reports []Report) error {
	calls := make([]redisrun.Call, len(reports))
	for i, report := range reports {
		document, err := json.Marshal(report)
		if err != nil {
			return err
		}
		calls[i] = writeDated(reportsKey(m.Streams[i], m.Group), m.ID, document, withoutSweep)
	}
	return m.Redis.All(ctx, calls)
}

// PublishCensus replaces a group's census, and deletes the reports of members that have long been silent.
func PublishCensus(ctx context.Context, r *redisrun.Runner, name Name, census Census) error {
	document, err := json.Marshal(census)
	if err != nil {
		return err
	}
	call := writeDated(reportsKey(name.Stream, name.Group), censusField, document, withSweep)
	return r.One(ctx, call).Err()
}

// Reports are all that a group's consumers have said.
type Reports struct {
	// Census is nil if there is none.
	Census    *Census
	CensusAge time.Duration
	// Members has the reports of those that are running, sorted by name.
	Members []Report
	// Err, unless nil, means that the rest is unknown.
	Err error
}

// groupsPerPipeline bounds a round trip of ReadReports.
const groupsPerPipeline = 200

// ReadReports returns each group's reports, in the same order.
func ReadReports(ctx context.Context, r *redisrun.Runner, groups []Name) []Reports {
	var all []Reports
	for names := range slices.Chunk(groups, groupsPerPipeline) {
		calls := make([]redisrun.Call, len(names))
		for i, name := range names {
			calls[i] = readDated(reportsKey(name.Stream, name.Group))
		}
		for _, reply := range r.Run(ctx, calls) {
			fields, err := parseDated(reply)
			if err != nil {
				all = append(all, Reports{Err: err})
				continue
			}
			all = append(all, decodeReports(fields))
		}
	}
	return all
}

// decodeReports leaves out what it cannot read.
func decodeReports(fields []datedField) Reports {
	var reports Reports
	for _, field := range fields {
		switch {
		case field.name == censusField:
			var census Census
			err := json.Unmarshal([]byte(field.document), &census)
			if err == nil {
				reports.Census = &census
				reports.CensusAge = field.age
			}
		case isRecent(field.age):
			var report Report
			err := json.Unmarshal([]byte(field.document), &report)
			if err == nil {
				reports.Members = append(reports.Members, report)
			}
		}
	}
	slices.SortFunc(reports.Members, func(a, b Report) int { return strings.Compare(a.Name, b.Name) })
	return reports
}
