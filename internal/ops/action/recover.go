package action

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/window"
)

// A GroupRecovery is a plan to let a group go on that stopped when its database went back.
type GroupRecovery struct {
	Stream string `json:"stream"`
	Group  string `json:"group"`
	status.Recovery
	DryRun bool `json:"dry_run"`

	shardKeys []string
}

// PlanRecovery finds out whether and why a group is stopped, and changes nothing. It needs only Redis.
func (a Admin) PlanRecovery(ctx context.Context, stream, groupName string) (GroupRecovery, error) {
	if err := checkNames(stream, groupName); err != nil {
		return GroupRecovery{}, err
	}
	shardKeys, err := status.ShardKeys(ctx, a.Redis, stream)
	if err != nil {
		return GroupRecovery{}, err
	}
	name := group.Name{Stream: stream, Group: groupName}
	recoveries, err := status.ReadRecoveries(ctx, a.Redis, map[group.Name][]string{name: shardKeys})
	if err != nil {
		return GroupRecovery{}, err
	}
	plan := GroupRecovery{Stream: stream, Group: groupName, Recovery: recoveries[name], shardKeys: shardKeys}
	if plan.Stopped != "" {
		return plan, nil
	}

	// A mistyped name must not pass for a group that is well.
	groups, err := a.groupsOn(ctx, shardKeys)
	if err != nil {
		return GroupRecovery{}, err
	}
	if !slices.Contains(groups, groupName) {
		return GroupRecovery{}, fmt.Errorf("stream %q has no group %q: see `tailpost group list`", stream, groupName)
	}
	return plan, nil
}

var errRecoveryChanged = errors.New("nothing was done, because the group is no longer stopped for that reason: " +
	"run the command again")

// Recover lifts the stop that the plan describes, and no other that may have taken its place.
func (a Admin) Recover(ctx context.Context, plan GroupRecovery) error {
	if plan.Stopped == status.StopGap {
		return a.acceptGap(ctx, plan)
	}
	lifted, err := group.LiftStop(ctx, a.Redis, group.Name{Stream: plan.Stream, Group: plan.Group}, plan.StopID)
	if err != nil {
		return err
	}
	if !lifted {
		return errRecoveryChanged
	}
	return nil
}

func (a Admin) acceptGap(ctx context.Context, plan GroupRecovery) error {
	current, err := a.PlanRecovery(ctx, plan.Stream, plan.Group)
	if err != nil {
		return err
	}
	if current.Stopped != status.StopGap || !current.BeganAt.Equal(plan.BeganAt) {
		return errRecoveryChanged
	}
	for _, key := range current.shardKeys {
		_, err := window.AcceptGap(ctx, a.Redis, window.Reader{Key: key, Group: plan.Group})
		if err != nil {
			return fmt.Errorf("%w. Run it again to finish", err)
		}
	}
	return nil
}
