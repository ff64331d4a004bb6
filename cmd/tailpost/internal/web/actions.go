package web

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
)

// A confirmation is the page that asks before a button does anything. Its form is posted to the same address.
type confirmation struct {
	button
	Question string
	Filter   deadletter.Filter
	// Unreached names the places that it leaves out.
	Unreached []string
	// Target is the address to which the form is posted.
	Target string
	// Shown is the form's hidden field, which names what the question is about.
	Shown string
	// Back is where to go afterwards.
	Back string
	// Overtaken counts the letters that may have been overtaken.
	Overtaken int64
	// InOrder is the address that asks about the other letters alone. It is empty unless there are both kinds.
	InOrder string

	apply func(context.Context) (int64, error)
}

func (d *dashboard) confirm(ctx context.Context, v visit) (confirmation, error) {
	return prepare(ctx, v, shown{all: true})
}

// prepare plans the action that the address names, within the limit. It changes nothing.
func prepare(ctx context.Context, v visit, limit shown) (confirmation, error) {
	name := v.query.Get("action")
	pressed, isKnown := buttons[name]
	if !isKnown {
		return confirmation{}, mistake(fmt.Sprintf("There is no action %q.", name))
	}
	picked, err := v.selection(ctx)
	if err != nil {
		return confirmation{}, err
	}
	planned, err := pressed.plan(ctx, picked, limit)
	if err != nil {
		return confirmation{}, err
	}

	switch {
	case planned.size == 0 && len(picked.unreached) > 0:
		return confirmation{}, fmt.Errorf("nothing was found, but this relay cannot reach %s", picked.unreached[0])
	case planned.size == 0:
		return confirmation{}, mistake(fmt.Sprintf("There is nothing to %s. It may just have been dealt with.",
			strings.ToLower(pressed.Label)))
	case planned.size > maxShown:
		return confirmation{}, mistake(fmt.Sprintf("That is %s, and a page takes at most %s: use the `tailpost` command.",
			counted(planned.size, pressed.noun), number(maxShown)))
	}

	c := confirmation{
		button:    pressed,
		Question:  fmt.Sprintf(pressed.question, counted(planned.size, pressed.noun)),
		Filter:    picked.filter,
		Unreached: picked.unreached,
		Target:    "./act?" + v.query.Encode(),
		Shown:     planned.members,
		Back:      wayBack(v.query.Get("back")),
		Overtaken: planned.overtaken,
		apply:     planned.apply,
	}
	if planned.overtaken > 0 && planned.overtaken < planned.size {
		c.InOrder = c.Target + "&in-order=1"
	}
	return c, nil
}

// wayBack returns the address if it is of a page of this site, and otherwise the overview's. Either has a "?", so
// that more parameters can follow.
func wayBack(address string) string {
	rest, isRelative := strings.CutPrefix(address, "./")
	if !isRelative || !strings.Contains(rest, "?") || strings.ContainsAny(rest, `/\`) {
		return "./?"
	}
	return address
}

const actionTimeout = 5 * time.Minute

// act changes what its form showed, and nothing that has died or been parked while the question was open.
// If it succeeds, it returns a redirect.
func (d *dashboard) act(ctx context.Context, v visit) (struct{}, error) {
	limit, err := parseShown(v.request)
	if err != nil {
		return struct{}{}, err
	}
	confirmed, err := prepare(ctx, v, limit)
	if err != nil {
		return struct{}{}, err
	}

	// A viewer who leaves does not leave it half done.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), actionTimeout)
	defer cancel()
	changed, err := confirmed.apply(ctx)
	d.watcher.Expire()

	name := v.query.Get("action")
	user, _, _ := v.request.BasicAuth()
	log := d.Log.With(
		"action", name,
		"user", user,
		"from", v.request.RemoteAddr,
		"stream", confirmed.Filter.Stream,
		"group", confirmed.Filter.Group,
		"cause", confirmed.Filter.Cause,
		"event_ids", confirmed.Filter.EventIDs,
		"count", changed)
	if err != nil {
		log.Error("dashboard action failed", "error", err)
		if pg.SQLState(err) == pgerrcode.InsufficientPrivilege {
			err = fmt.Errorf("%w: give the relay's role the operator's grants of deploy/grants.sql", err)
		}
		return struct{}{}, err
	}
	log.Info("dashboard action")

	outcome := url.Values{"done": {name}, "count": {strconv.FormatInt(changed, 10)}}
	return struct{}{}, redirect(confirmed.Back + "&" + outcome.Encode())
}

// describeOutcome says what an action has done, from the parameters that act put in the address. They carry no text
// to show, because anyone could put that in a link.
func describeOutcome(query url.Values) string {
	pressed, isKnown := buttons[query.Get("done")]
	changed, err := strconv.ParseInt(query.Get("count"), 10, 64)
	if !isKnown || err != nil {
		return ""
	}
	return fmt.Sprintf(pressed.done, counted(changed, pressed.noun))
}
