package places

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Sighting is what Redis shows of some streams now.
type Sighting struct {
	Places []Place
	// Groups has those that were asked for, and those that only Redis has.
	Groups []Group
	// Err is the first failure. What could be read is there all the same.
	Err error
}

// A Group is what Redis has of one consumer group.
type Group struct {
	group.Name
	// Keys are those of its stream.
	Keys []string
	// Census is nil if Redis has none.
	Census *group.Census
	// wasRead means that some client has used the group since Redis last lost it.
	wasRead bool
}

// groupsScript returns a row for each group of a key: its name, and "read" if any client has used it. A source's
// marker is such a group too.
var groupsScript = redisrun.NewScript(redisrun.Helpers + `
	local key = KEYS[1]
	if redis.call('TYPE', key).ok ~= 'stream' then
	  return {}
	end
	local rows = {}
	for _, names_and_values in ipairs(redis.call('XINFO', 'GROUPS', key)) do
	  local group = record(names_and_values)
	  local use = ''
	  if group.consumers > 0 or group['last-delivered-id'] ~= '0-0' then
	    use = 'read'
	  end
	  table.insert(rows, {group.name, use})
	end
	return rows`)

// Look finds the streams' sources by their markers, and their groups' databases by the consumers' reports.
func Look(ctx context.Context, r *redisrun.Runner, streams []Stream) Sighting {
	var s Sighting
	const streamsAtOnce = 200
	for some := range slices.Chunk(streams, streamsAtOnce) {
		s.addStreams(ctx, r, some)
		if s.Err != nil && redisrun.Unreachable(s.Err) {
			return s
		}
	}
	s.addReports(ctx, r)
	return s
}

// fail keeps the first error.
func (s *Sighting) fail(stream string, err error) {
	if s.Err == nil {
		s.Err = fmt.Errorf("stream %q: %w", stream, err)
	}
}

// add leaves out what Postgres could not store. No source and no consumer of the kit has such a name.
func (s *Sighting) add(place Place) {
	if wire.CheckText("database", place.Database, wire.MaxName) == nil {
		s.Places = append(s.Places, place)
	}
}

// addStreams looks at one shard of each stream, since a source and a group of the kit are on all of them.
func (s *Sighting) addStreams(ctx context.Context, r *redisrun.Runner, streams []Stream) {
	names := make([]string, len(streams))
	for i, stream := range streams {
		names[i] = stream.Name
	}
	keys := make([][]string, len(streams))
	calls := make([]redisrun.Call, len(streams))
	for i, layout := range window.Layouts(ctx, r, names) {
		if layout.Err != nil {
			s.fail(names[i], layout.Err)
		}
		keys[i] = wire.ShardKeys(names[i], layout.Shards())
		calls[i] = groupsScript.Call(keys[i][:1])
	}
	for i, reply := range r.Run(ctx, calls) {
		rows, err := redisrun.Rows(reply)
		if err != nil {
			s.fail(names[i], err)
		}
		s.addStream(streams[i], keys[i], rows)
	}
}

// addStream takes the rows of groupsScript.
func (s *Sighting) addStream(stream Stream, keys []string, rows [][]string) {
	groups := slices.Clone(stream.Groups)
	wasRead := map[string]bool{}
	for _, row := range rows {
		name := row[0]
		source, isSource := strings.CutPrefix(name, wire.Reserved)
		if isSource {
			s.add(Place{Stream: stream.Name, Database: source})
		} else if wire.CheckGroup(name) == nil {
			groups = append(groups, name)
			wasRead[name] = row[1] == "read"
		}
	}
	slices.Sort(groups)
	for _, name := range slices.Compact(groups) {
		s.Groups = append(s.Groups, Group{
			Name:    group.Name{Stream: stream.Name, Group: name},
			Keys:    keys,
			wasRead: wasRead[name],
		})
	}
}

func (s *Sighting) addReports(ctx context.Context, r *redisrun.Runner) {
	names := make([]group.Name, len(s.Groups))
	for i, g := range s.Groups {
		names[i] = g.Name
	}
	for i, reports := range group.ReadReports(ctx, r, names) {
		g := &s.Groups[i]
		if reports.Err != nil {
			s.fail(g.Stream, reports.Err)
			continue
		}
		g.Census = reports.Census
		for _, database := range databasesOf(reports, g.wasRead) {
			s.add(Place{Stream: g.Stream, Group: g.Group, Database: database})
		}
	}
}

// databasesOf returns the identities of a group's databases. There are several while it moves from one to another, and
// none if there is no telling. An empty identity means that the group is known to have no database.
func databasesOf(reports group.Reports, wasRead bool) []string {
	var databases []string
	if reports.Census != nil {
		databases = append(databases, reports.Census.Database)
	}
	for _, member := range reports.Members {
		if member.Database != "" {
			databases = append(databases, member.Database)
		}
	}
	// A client that reads and never reports is not the kit, and stores nothing of Tailpost's.
	if wasRead && reports.Census == nil && len(reports.Members) == 0 {
		return []string{""}
	}
	slices.Sort(databases)
	return slices.Compact(databases)
}
