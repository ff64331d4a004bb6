package action

import (
	"context"
	"slices"
)

// A Plan is a change to a fixed set of dead letters or parked events. Whoever asks first, or only says what would be
// done, describes the plan. Apply then changes nothing outside it, whatever has died or been parked meanwhile.
type Plan[T Member] struct {
	steps []step[T]
}

// A Member is one of the things that a Plan changes.
type Member interface {
	// Name is the same in every process, and no other member ever has it.
	Name() string
}

// A step is the part of a plan that falls to one store.
type step[T Member] struct {
	members []T
	// apply changes the members that it is given, and returns how many of them were still there.
	apply func(context.Context, []T) (int64, error)
}

// Members returns all that the plan is to change.
func (p Plan[T]) Members() []T {
	var all []T
	for _, s := range p.steps {
		all = append(all, s.members...)
	}
	return all
}

// Size returns how many members the plan has.
func (p Plan[T]) Size() int64 {
	var size int64
	for _, s := range p.steps {
		size += int64(len(s.members))
	}
	return size
}

// Only returns a plan that makes the same change, but only to the members that are wanted.
func (p Plan[T]) Only(wanted func(T) bool) Plan[T] {
	var narrowed Plan[T]
	for _, s := range p.steps {
		kept := slices.DeleteFunc(slices.Clone(s.members), func(member T) bool { return !wanted(member) })
		narrowed.steps = append(narrowed.steps, step[T]{members: kept, apply: s.apply})
	}
	return narrowed
}

// Apply makes the change, and skips the members that have gone meanwhile. It returns how many it has changed, even if
// it fails part of the way.
func (p Plan[T]) Apply(ctx context.Context) (int64, error) {
	var changed int64
	for _, s := range p.steps {
		n, err := s.apply(ctx, s.members)
		changed += n
		if err != nil {
			return changed, err
		}
	}
	return changed, nil
}
