package web

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// A result is what came of an action. It travels in the address of the page that follows, so a refresh shows it again
// and repeats nothing, whichever relay answers. It has no text to show, because anyone could put that in a link.
type result struct {
	action  string
	outcome outcome
	// asked counts what the question was about, and changed what the action has changed of that.
	asked, changed int64
	// retrying counts the letters whose retry had been asked for when they were to be discarded.
	retrying int64
	// state is what had become of the one event that it was about, if it came too late for that.
	state status.Progress
	at    time.Time
	// token is that of its submission, which has the error if it failed.
	token string
}

// An outcome says how an action ended.
type outcome string

const (
	// finished means that whatever it has not changed had gone already.
	finished outcome = "finished"
	// unreached means that whatever it has not changed may be in a database that is out of reach.
	unreached outcome = "unreached"
	// onlyStored means that Postgres has a pause or its end, and Redis has not.
	onlyStored outcome = "stored"
	failed     outcome = "failed"
)

var resultParameters = []string{"done", "outcome", "of", "count", "retrying", "state", "at", "token"}

func (r result) encode() string {
	query := url.Values{}
	query.Set("done", r.action)
	query.Set("outcome", string(r.outcome))
	query.Set("of", strconv.FormatInt(r.asked, 10))
	query.Set("count", strconv.FormatInt(r.changed, 10))
	query.Set("retrying", strconv.FormatInt(r.retrying, 10))
	query.Set("state", string(r.state))
	query.Set("at", strconv.FormatInt(r.at.Unix(), 10))
	query.Set("token", r.token)
	return query.Encode()
}

func parseResult(query url.Values) result {
	return result{
		action:   query.Get("done"),
		outcome:  outcome(query.Get("outcome")),
		asked:    numberIn(query, "of"),
		changed:  numberIn(query, "count"),
		retrying: numberIn(query, "retrying"),
		state:    status.Progress(query.Get("state")),
		at:       time.Unix(numberIn(query, "at"), 0),
		token:    query.Get("token"),
	}
}

// A banner shows a result until the viewer dismisses it.
type banner struct {
	// Class is good, past, warning or problem.
	Class string
	Text  string
	At    time.Time
	// Error says why it failed.
	Error string
}

// goodNewsLife is how long a success is shown in green. After that it says little about the state of things.
const goodNewsLife = time.Minute

// describeResult returns nil if the address has no result.
func (d *dashboard) describeResult(query url.Values) *banner {
	r := parseResult(query)
	pressed, isKnown := buttons[r.action]
	if !isKnown {
		return nil
	}

	b := &banner{Class: "warning", At: r.at}
	switch r.outcome {
	case failed:
		b.Class = "problem"
		b.Text = fmt.Sprintf("%q failed after %s of %s. Look at what is left before you try again.",
			pressed.Label, number(r.changed), counted(r.asked, pressed.noun))
		b.Error = d.submissions.errorOf(r.token)
	case onlyStored:
		b.Text = fmt.Sprintf("%q is stored in Postgres, but Redis has not taken it. "+
			"It takes effect as soon as a relay can pass it on.", pressed.Label)
	case finished, unreached:
		b.Text = r.describeCounts(pressed)
	default:
		return nil
	}

	isAllAsAsked := r.outcome == finished && r.changed == r.asked && r.retrying == 0
	if isAllAsAsked {
		b.Class = "good"
	}
	if isAllAsAsked && time.Since(r.at) > goodNewsLife {
		b.Class = "past"
	}
	return b
}

var lateStates = map[status.Progress]string{
	status.Applied:   "The event has been applied.",
	status.Discarded: "The event has been discarded.",
	status.Dead:      "The event is a dead letter.",
}

func (r result) describeCounts(pressed button) string {
	sentences := []string{fmt.Sprintf(pressed.done, counted(r.changed, pressed.noun))}
	if r.changed == 0 {
		sentences = []string{"Nothing was left to do."}
	}

	missed := counted(r.asked-r.changed, pressed.noun)
	switch {
	case r.outcome == unreached:
		sentences = append(sentences, missed+" had been dealt with meanwhile, or may be in a database that is out of reach.")
	case r.changed < r.asked:
		sentences = append(sentences, missed+" had been dealt with meanwhile, by a consumer or an operator.")
	}
	if late, isKnown := lateStates[r.state]; isKnown {
		sentences = append(sentences, late)
	}
	if r.changed > 0 && r.retrying > 0 {
		sentences = append(sentences, "A retry had been asked for. "+
			"If it had begun, anything that it did outside the consumer's transaction is not undone.")
	}
	return strings.Join(sentences, " ")
}
