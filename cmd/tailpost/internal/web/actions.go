package web

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/pg"
)

// A button is what a command does, on what a filter picks.
type button struct {
	// Button is what it is called. Question and done each have a place for the count of the noun.
	Button, question, Consequence, done, noun string
	Destroys                                  bool
	plan                                      func(context.Context, action.Admin, deadletter.Filter, shown) (change, error)
}

var actions = map[string]button{
	"retry": {
		Button: "Retry", question: "Retry %s?", done: "%s will be retried.", noun: "dead letter", plan: planRetry,
		Consequence: "A running consumer gives each one more attempt. One that fails again stays a dead letter.",
	},
	"discard": {
		Button: "Discard", question: "Discard %s?", done: "%s discarded.", noun: "dead letter", plan: planDiscard,
		Consequence: "Each is deleted for good, and never applied. A key that it holds goes on without it.",
		Destroys:    true,
	},
	"hurry": {
		Button: "Try now", question: "Try %s now?", done: "%s will be tried now.", noun: "parked event", plan: planHurry,
		Consequence: "A failure uses an attempt, as ever.",
	},
	"pause": {
		Button: "Pause", question: "Pause %s?", done: "%s paused.", noun: "group", plan: planPause,
		Consequence: "Its events wait in the stream. A stream that fills up holds its other groups too.",
	},
	"resume": {
		Button: "Resume", question: "Resume %s?", done: "%s resumed.", noun: "group", plan: planResume,
		Consequence: "It goes on where it stopped.",
	},
}

// A change is an action that is ready to be applied.
type change struct {
	size int64
	// overtaken counts the letters that it may apply after newer events of their keys.
	overtaken int64
	// members is what its form posts back, as parseShown reads it.
	members string
	apply   func(context.Context) (int64, error)
}

func changeOf[T action.Member](plan action.Plan[T], limit shown) change {
	plan = plan.Only(func(member T) bool { return limit.allows(member) })
	return change{size: plan.Size(), members: formatShown(plan.Members()), apply: plan.Apply}
}

func planRetry(ctx context.Context, a action.Admin, f deadletter.Filter, limit shown) (change, error) {
	plan, err := a.PlanRetry(ctx, f)
	if err != nil {
		return change{}, err
	}
	c := changeOf(plan, limit)
	c.overtaken = action.CountOvertaken(plan)
	return c, nil
}

func planDiscard(ctx context.Context, a action.Admin, f deadletter.Filter, limit shown) (change, error) {
	plan, err := a.PlanDiscard(ctx, f)
	return changeOf(plan, limit), err
}

func planHurry(ctx context.Context, a action.Admin, f deadletter.Filter, limit shown) (change, error) {
	plan, err := a.PlanHurry(ctx, f)
	return changeOf(plan, limit), err
}

func planPause(ctx context.Context, a action.Admin, f deadletter.Filter, _ shown) (change, error) {
	return planControl(ctx, a, f, true)
}

func planResume(ctx context.Context, a action.Admin, f deadletter.Filter, _ shown) (change, error) {
	return planControl(ctx, a, f, false)
}

func planControl(ctx context.Context, a action.Admin, f deadletter.Filter, paused bool) (change, error) {
	status, err := a.Status(ctx)
	if err != nil {
		return change{}, err
	}
	stream := status.Stream(f.Stream)
	if stream == nil || stream.Group(f.Group) == nil {
		return change{}, nil
	}
	apply := func(ctx context.Context) (int64, error) { return 1, a.Pause(ctx, f.Stream, f.Group, paused) }
	return change{size: 1, apply: apply}, nil
}

type confirmation struct {
	button
	change   change
	Question string
	Filter   deadletter.Filter
	// Unreached names the places that it leaves out.
	Unreached []string
	// Back is where to go afterwards, Target where to post, and Shown what.
	Back, Target, Shown string
	// Overtaken counts the letters that may have been overtaken. InOrder, if there are others, asks about those alone.
	Overtaken int64
	InOrder   string
}

func (d *dashboard) confirm(ctx context.Context, v visit) (confirmation, error) {
	return prepare(ctx, v, shown{all: true})
}

// prepare plans the action that the address names, within the limit.
func prepare(ctx context.Context, v visit, limit shown) (confirmation, error) {
	act, known := actions[v.Get("action")]
	if !known {
		return confirmation{}, mistake(fmt.Sprintf("There is no action %q.", v.Get("action")))
	}
	picked, err := v.selection(ctx)
	if err != nil {
		return confirmation{}, err
	}
	planned, err := act.plan(ctx, picked.admin, picked.filter, limit)
	if err != nil {
		return confirmation{}, err
	}
	if planned.size == 0 && len(picked.unreached) > 0 {
		return confirmation{}, fmt.Errorf("nothing was found, but this relay cannot reach %s", picked.unreached[0])
	}
	if planned.size == 0 {
		return confirmation{}, mistake("There is nothing to " + strings.ToLower(act.Button) + ". It may just have been dealt with.")
	}
	if planned.size > maxShown {
		return confirmation{}, mistake(fmt.Sprintf("That is %s, and a page takes at most %s: use the `tailpost` command.",
			counted(planned.size, act.noun), number(maxShown)))
	}

	c := confirmation{
		button: act, change: planned, Filter: picked.filter, Unreached: picked.unreached,
		Question: fmt.Sprintf(act.question, counted(planned.size, act.noun)),
		Back:     wayBack(v.Get("back")), Target: "./act?" + v.Encode(), Shown: planned.members, Overtaken: planned.overtaken,
	}
	if planned.overtaken > 0 && planned.overtaken < planned.size {
		c.InOrder = c.Target + "&in-order=1"
	}
	return c, nil
}

// wayBack returns the address if it is of a page of this site, and else the overview's.
func wayBack(address string) string {
	page, relative := strings.CutPrefix(address, "./")
	if !relative || !strings.Contains(page, "?") || strings.ContainsAny(page, `/\`) {
		return "./?"
	}
	return address
}

// act changes what its form showed, and nothing that has died or been parked while the question was open.
func (d *dashboard) act(ctx context.Context, v visit) (struct{}, error) {
	limit, err := parseShown(v.request)
	if err != nil {
		return struct{}{}, err
	}
	c, err := prepare(ctx, v, limit)
	if err != nil {
		return struct{}{}, err
	}

	// A viewer who leaves does not leave it half done.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*patience)
	defer cancel()
	n, err := c.change.apply(ctx)
	d.watcher.Expire()

	user, _, _ := v.request.BasicAuth()
	log := d.Log.With("action", v.Get("action"), "user", user, "from", v.request.RemoteAddr,
		"stream", c.Filter.Stream, "group", c.Filter.Group, "cause", c.Filter.Cause, "event_ids", c.Filter.EventIDs, "count", n)
	if err != nil {
		log.Error("dashboard action failed", "error", err)
		const denied = "42501"
		if pg.SQLState(err) == denied {
			err = fmt.Errorf("%w: give the relay's role the operator's grants of deploy/grants.sql", err)
		}
		return struct{}{}, err
	}
	log.Info("dashboard action")
	done := url.Values{"done": {v.Get("action")}, "count": {strconv.FormatInt(n, 10)}}
	return struct{}{}, redirect(c.Back + "&" + done.Encode())
}

// outcome words what an action has done. The address carries no text, which anyone could put in a link.
func outcome(query url.Values) string {
	n, err := strconv.ParseInt(query.Get("count"), 10, 64)
	if a, ok := actions[query.Get("done")]; ok && err == nil {
		return fmt.Sprintf(a.done, counted(n, a.noun))
	}
	return ""
}
