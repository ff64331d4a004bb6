package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

const actionTimeout = 5 * time.Minute

// act takes the answer to a confirmation. Unless the form makes no sense, it returns a redirect to the page with the
// result. A form that is posted again gets the same result, and changes nothing more.
func (d *dashboard) act(ctx context.Context, v visit) (struct{}, error) {
	pressed, err := buttonOf(v.query)
	if err != nil {
		return struct{}{}, err
	}
	limit, err := parseShown(v.request)
	if err != nil {
		return struct{}{}, err
	}
	token := cmp.Or(v.request.PostForm.Get("token"), rand.Text())
	if !isText(token, wire.MaxName) {
		return struct{}{}, errDamagedForm
	}

	posted, isNew := d.submissions.begin(token)
	if isNew {
		// A viewer who leaves, or clicks again, does not leave it half done.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), actionTimeout)
		defer cancel()
		r, err := d.carryOut(ctx, v, pressed, limit)
		r.token = token
		d.submissions.end(posted, r, err)
	}
	<-posted.ended
	return struct{}{}, redirect(wayBack(v.query.Get("back")) + "&" + posted.result.encode())
}

// carryOut returns a result whether or not it fails.
func (d *dashboard) carryOut(ctx context.Context, v visit, pressed button, limit shown) (result, error) {
	applyInTurn := inTurn(d, func(ctx context.Context, v visit) (result, error) {
		return applyShown(ctx, v, pressed, limit)
	})
	r, err := applyInTurn(ctx, v)
	d.watcher.Expire()

	r.action = v.query.Get("action")
	r.at = time.Now()
	r.asked = int64(len(limit.digests))
	if pressed.isAboutGroup() {
		r.asked = 1
	}
	switch {
	case errors.Is(err, action.ErrOnlyStored):
		r.outcome = onlyStored
	case err != nil:
		r.outcome = failed
	case r.changed < r.asked && r.state == "" && len(v.caveats.Gaps) > 0:
		r.outcome = unreached
	default:
		r.outcome = finished
	}
	d.logAction(v, r, err)

	if pg.SQLState(err) == pgerrcode.InsufficientPrivilege {
		err = fmt.Errorf("%w: give the relay's role the operator's grants of deploy/grants.sql", err)
	}
	return r, err
}

// applyShown changes what the form showed, and nothing that has died or been parked while the question was open.
func applyShown(ctx context.Context, v visit, pressed button, limit shown) (result, error) {
	picked, err := v.selection(ctx)
	if err != nil {
		return result{}, err
	}
	planned, err := pressed.plan(ctx, picked, limit)
	if err != nil {
		return result{}, err
	}

	r := result{retrying: planned.retrying}
	if planned.size > 0 {
		r.changed, err = planned.apply(ctx)
	}
	if err == nil && r.changed == 0 && len(limit.digests) == 1 {
		r.state = stateOfOnlyEvent(ctx, picked)
	}
	return r, err
}

// stateOfOnlyEvent says what has become of the event that a selection names. It returns "" if that is not known.
func stateOfOnlyEvent(ctx context.Context, picked selection) status.Progress {
	if len(picked.filter.EventIDs) != 1 {
		return ""
	}
	trace, err := picked.admin.TraceInAnySource(ctx, picked.filter.EventIDs[0])
	if err != nil {
		return ""
	}
	for _, g := range trace.Groups {
		if g.Name == picked.filter.Group && lateStates[g.State] != "" {
			return g.State
		}
	}
	return ""
}

func (d *dashboard) logAction(v visit, r result, err error) {
	user, _, _ := v.request.BasicAuth()
	log := d.Log.With(
		"action", r.action,
		"user", user,
		"from", v.request.RemoteAddr,
		"stream", v.query.Get("stream"),
		"group", v.query.Get("group"),
		"key", v.query.Get("key"),
		"cause", v.query.Get("cause"),
		"event_ids", v.query["id"],
		"count", r.changed)
	switch r.outcome {
	case failed:
		log.Error("dashboard action failed", "error", err)
	case onlyStored:
		log.Warn("dashboard action", "error", err)
	default:
		log.Info("dashboard action")
	}
}
