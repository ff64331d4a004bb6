package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// White space around a name is nearly always a slip, which would make a second stream or group that
// looks like the first. So commands refuse such a name, unless it is in use already.

func unpadded(name string) string {
	return strings.TrimFunc(name, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' })
}

func isPadded(name string) bool { return name != unpadded(name) }

func paddedError(what, name string) error {
	return fmt.Errorf("%s %.80q has white space around it: write %.80q", what, name, unpadded(name))
}

// mayNotLook reports whether the role cannot see which names are in use, as a producer's cannot.
// Its name may well be, so it is not stopped.
func mayNotLook(err error) bool {
	const insufficientPrivilege = "42501"
	return pg.SQLState(err) == insufficientPrivilege
}

// typedNames finds the streams and groups that a command was given, by its flags and its usage line.
func typedNames(cmd *cli.Command) (streams, groups []string) {
	placeholders := strings.Fields(cmd.ArgsUsage)
	for i, arg := range cmd.Args().Slice() {
		if len(placeholders) == 0 {
			break
		}
		placeholder := strings.Trim(placeholders[min(i, len(placeholders)-1)], "[].")
		switch {
		case placeholder == "STREAM", placeholder == "NAME" && slices.Contains(cmd.Path(), "stream"):
			streams = append(streams, arg)
		case placeholder == "GROUP":
			groups = append(groups, arg)
		}
	}
	return append(streams, cmd.String("stream")), append(groups, cmd.String("group"))
}

// checkingNames has an action refuse a new name with white space around it.
func checkingNames(next cli.ActionFunc) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		streams, groups := typedNames(cmd)
		if !slices.ContainsFunc(slices.Concat(streams, groups), isPadded) {
			return next(ctx, cmd)
		}
		check := run(0, cmd.NArg(), func(ctx context.Context, c *call) error { return c.checkNames(ctx, streams, groups) })
		err := check(ctx, cmd)
		if err != nil && !mayNotLook(err) {
			return err
		}
		return next(ctx, cmd)
	}
}

func (c *call) checkNames(ctx context.Context, streams, groups []string) error {
	db, err := c.database(ctx)
	if err != nil {
		return err
	}
	if err := reachable(ctx, db); err != nil {
		return err
	}
	for _, stream := range streams {
		if !isPadded(stream) {
			continue
		}
		if err := c.checkStream(ctx, db, stream); err != nil {
			return err
		}
	}
	for _, group := range groups {
		if !isPadded(group) {
			continue
		}
		if err := c.checkGroup(ctx, streams, group); err != nil {
			return err
		}
	}
	return nil
}

// checkStream also asks Redis, because the database of push may be a consumer's, which knows no stream.
func (c *call) checkStream(ctx context.Context, db *pgxpool.Pool, stream string) error {
	known, err := pg.One(ctx, db, pgx.RowTo[bool], streamIsKnown, stream)
	if err != nil || known {
		return err
	}
	if c.Name == "push" {
		groups, err := c.groupsInRedis(ctx, stream)
		if err != nil || len(groups) > 0 {
			return err
		}
	}
	return paddedError("stream", stream)
}

// streamChecker checks the streams of many events, and asks Postgres once for each name that is padded.
func streamChecker(ctx context.Context, tx pgx.Tx) func(stream string) error {
	inUse := map[string]bool{}
	return func(stream string) error {
		if !isPadded(stream) || inUse[stream] {
			return nil
		}
		var known bool
		err := pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			return savepoint.QueryRow(ctx, streamIsKnown, stream).Scan(&known)
		})
		if err == nil && !known {
			return paddedError("stream", stream)
		}
		if err != nil && !mayNotLook(err) {
			return err
		}
		inUse[stream] = true
		return nil
	}
}

const streamIsKnown = `
	SELECT EXISTS (SELECT FROM tailpost.lanes WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.settings WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.declared_groups WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.delayed WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.outbox WHERE stream = $1)`

func (c *call) checkGroup(ctx context.Context, streams []string, group string) error {
	if c.Name == "push" {
		groups, err := c.groupsInRedis(ctx, streams[0])
		if err != nil || slices.Contains(groups, group) {
			return err
		}
		return paddedError("group", group)
	}
	a, err := c.admin(ctx)
	if err != nil {
		return err
	}
	current, err := a.Status(ctx)
	if err != nil || slices.ContainsFunc(current.Streams, func(s *status.Stream) bool { return s.Group(group) != nil }) {
		return err
	}
	return paddedError("group", group)
}

// groupsInRedis lists the groups of a stream's first shard.
func (c *call) groupsInRedis(ctx context.Context, stream string) ([]string, error) {
	a, err := c.admin(ctx)
	if err != nil {
		return nil, err
	}
	a, err = a.InNamespace(ctx)
	if err != nil {
		return nil, err
	}
	if namespace := c.String("namespace"); namespace != "" {
		a.Redis = a.Redis.In(wire.Namespace(namespace))
	}
	layout := window.Layouts(ctx, a.Redis, []string{stream})[0]
	if layout.Err != nil {
		return nil, layout.Err
	}
	firstShard := wire.ShardKeys(stream, layout.Shards())[:1]
	survey := window.Surveys(ctx, a.Redis, firstShard, 0)[0]
	var names []string
	for _, g := range survey.Groups {
		names = append(names, g.Name)
	}
	return names, survey.Err
}
