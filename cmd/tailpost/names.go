package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A name is padded if it has white space around it. That is nearly always a slip, which would make a second stream or
// group that looks like the first. So commands refuse a padded name, unless it is in use already.

func unpadded(name string) string {
	const (
		zeroWidthSpace = '\u200b'
		byteOrderMark  = '\ufeff'
	)
	return strings.TrimFunc(name, func(r rune) bool {
		return unicode.IsSpace(r) || r == zeroWidthSpace || r == byteOrderMark
	})
}

func isPadded(name string) bool { return name != unpadded(name) }

func paddedError(what, name string) error {
	return fmt.Errorf("%s %.80q has white space around it: write %.80q", what, name, unpadded(name))
}

// isDenied reports whether the role may not see which names are in use, as a producer's may not. The name may well be
// in use, so such a role is not stopped.
func isDenied(err error) bool {
	return pg.SQLState(err) == pgerrcode.InsufficientPrivilege
}

// givenNames are the streams and groups that a command was given. A flag that was not given adds an empty name.
type givenNames struct {
	streams []string
	groups  []string
}

// namesGivenTo finds them in the flags, and in the arguments that the command's usage line calls STREAM or GROUP.
func namesGivenTo(cmd *cli.Command) givenNames {
	var names givenNames
	isStreamCommand := slices.Contains(cmd.Path(), "stream")
	for i, arg := range cmd.Args().Slice() {
		placeholder := placeholderOf(cmd, i)
		if placeholder == "STREAM" || (placeholder == "NAME" && isStreamCommand) {
			names.streams = append(names.streams, arg)
		}
		if placeholder == "GROUP" {
			names.groups = append(names.groups, arg)
		}
	}
	names.streams = append(names.streams, cmd.String("stream"))
	names.groups = append(names.groups, cmd.String("group"))
	return names
}

// placeholderOf returns the usage line's word for an argument. The last word stands for all that follow, as in NAME...
func placeholderOf(cmd *cli.Command, position int) string {
	words := strings.Fields(cmd.ArgsUsage)
	if len(words) == 0 {
		return ""
	}
	return strings.Trim(words[min(position, len(words)-1)], "[].")
}

// refusingPaddedNames wraps a command's action. It asks the servers only if a name is padded.
func refusingPaddedNames(next cli.ActionFunc) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		names := namesGivenTo(cmd)
		if !slices.ContainsFunc(slices.Concat(names.streams, names.groups), isPadded) {
			return next(ctx, cmd)
		}
		check := run(anyArgs, func(ctx context.Context, c *call) error { return c.checkPaddedNames(ctx, names) })
		err := check(ctx, cmd)
		if err != nil && !isDenied(err) {
			return err
		}
		return next(ctx, cmd)
	}
}

func (c *call) checkPaddedNames(ctx context.Context, names givenNames) error {
	db, err := c.openCheckedDatabase(ctx)
	if err != nil {
		return err
	}
	for _, stream := range names.streams {
		if !isPadded(stream) {
			continue
		}
		inUse, err := c.isStreamInUse(ctx, db, stream)
		if err != nil {
			return err
		}
		if !inUse {
			return paddedError("stream", stream)
		}
	}
	for _, group := range names.groups {
		if !isPadded(group) {
			continue
		}
		inUse, err := c.isGroupInUse(ctx, group)
		if err != nil {
			return err
		}
		if !inUse {
			return paddedError("group", group)
		}
	}
	return nil
}

// isPush reports whether the command is push. Its database may be a consumer's, which knows no stream and no group,
// so its names are looked for in Redis.
func (c *call) isPush() bool { return c.Name == "push" }

const streamInUseSQL = `
	SELECT EXISTS (SELECT FROM tailpost.lanes WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.settings WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.declared_groups WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.delayed WHERE stream = $1)
	    OR EXISTS (SELECT FROM tailpost.outbox WHERE stream = $1)`

func (c *call) isStreamInUse(ctx context.Context, db *pgxpool.Pool, stream string) (bool, error) {
	inPostgres, err := pg.One(ctx, db, pgx.RowTo[bool], streamInUseSQL, stream)
	if err != nil {
		return false, err
	}
	if inPostgres || !c.isPush() {
		return inPostgres, nil
	}
	groups, err := c.groupsInRedis(ctx, stream)
	return len(groups) > 0, err
}

func (c *call) isGroupInUse(ctx context.Context, group string) (bool, error) {
	if c.isPush() {
		groups, err := c.groupsInRedis(ctx, groupArguments(c).Stream)
		return slices.Contains(groups, group), err
	}
	a, err := c.openAdmin(ctx)
	if err != nil {
		return false, err
	}
	current, err := a.Status(ctx)
	if err != nil {
		return false, err
	}
	return anyStreamHasGroup(current, group), nil
}

// groupsInRedis lists the groups of a stream's first shard.
func (c *call) groupsInRedis(ctx context.Context, stream string) ([]string, error) {
	a, err := c.openAdmin(ctx)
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

	shardKeys, err := status.ShardKeys(ctx, a.Redis, stream)
	if err != nil {
		return nil, err
	}
	survey := window.Surveys(ctx, a.Redis, shardKeys[:1], 0)[0]
	var names []string
	for _, group := range survey.Groups {
		names = append(names, group.Name)
	}
	return names, survey.Err
}

// paddedStreamChecker returns the same check for the streams of many events. It asks Postgres only once about a padded
// name that is in use.
func paddedStreamChecker(ctx context.Context, tx pgx.Tx) func(stream string) error {
	isAllowed := map[string]bool{}
	return func(stream string) error {
		if !isPadded(stream) || isAllowed[stream] {
			return nil
		}
		// The savepoint keeps a denial from aborting the transaction.
		var inUse bool
		err := pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			return savepoint.QueryRow(ctx, streamInUseSQL, stream).Scan(&inUse)
		})
		if err != nil && !isDenied(err) {
			return err
		}
		if err == nil && !inUse {
			return paddedError("stream", stream)
		}
		isAllowed[stream] = true
		return nil
	}
}
