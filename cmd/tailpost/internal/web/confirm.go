package web

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// A confirmation is the page that asks before a button does anything. Its form is posted to the same address.
type confirmation struct {
	button
	Question string
	Filter   deadletter.Filter
	// Examples are the oldest of the events that it is about, and Unlisted counts the others.
	Examples []example
	Unlisted int64
	// Findings say what keeps those events' groups from acting on it.
	Findings []status.Finding
	// Overtaken counts the letters that may have been overtaken, and Retrying those whose retry may be running.
	Overtaken, Retrying int64

	// Target is the address to which the form is posted.
	Target string
	// Shown and Token are the form's hidden fields. One names what the question is about, and the other the question.
	Shown, Token string
	// Back is where to go afterwards.
	Back string
	// InOrder is the address that leaves out the overtaken letters. It is empty unless there are both kinds.
	InOrder string
}

// An example is one of the dead letters or parked events that a confirmation is about.
type example struct {
	deadletter.Ref
	Key, Error string
}

const maxExamples = 5

func (d *dashboard) confirm(ctx context.Context, v visit) (confirmation, error) {
	pressed, err := buttonOf(v.query)
	if err != nil {
		return confirmation{}, err
	}
	picked, err := v.selection(ctx)
	if err != nil {
		return confirmation{}, err
	}
	planned, err := pressed.plan(ctx, picked, shown{all: true})
	if err != nil {
		return confirmation{}, err
	}
	if planned.size == 0 {
		return confirmation{}, mistake(fmt.Sprintf("Nothing was found to %s. It may just have been dealt with.",
			strings.ToLower(pressed.Label)))
	}
	if planned.size > maxShown {
		return confirmation{}, mistake(fmt.Sprintf("That is %s, and the dashboard handles at most %s: "+
			"use the `tailpost` command.",
			counted(planned.size, pressed.noun), number(maxShown)))
	}

	c := confirmation{
		button:    pressed,
		Question:  fmt.Sprintf(pressed.question, counted(planned.size, pressed.noun)),
		Filter:    picked.filter,
		Overtaken: planned.overtaken,
		Retrying:  planned.retrying,
		Target:    "./act?" + v.query.Encode(),
		Shown:     planned.members,
		Token:     rand.Text(),
		Back:      wayBack(v.query.Get("back")),
	}
	if planned.overtaken > 0 && planned.overtaken < planned.size {
		c.InOrder = c.Target + "&in-order=1"
	}
	if pressed.isAboutGroup() {
		v.caveats.Gaps = nil // A pause does not depend on the consumers' databases.
		return c, nil
	}

	c.Examples, err = pressed.examples(ctx, picked)
	if err != nil {
		return confirmation{}, err
	}
	c.Unlisted = max(planned.size-int64(len(c.Examples)), 0)
	c.Findings = hindrances(ctx, d, c.Examples, func(e example) group.Name { return groupOf(e.Ref) })
	return c, nil
}

func buttonOf(query url.Values) (button, error) {
	name := query.Get("action")
	pressed, isKnown := buttons[name]
	if !isKnown {
		return button{}, mistake(fmt.Sprintf("There is no action %q.", name))
	}
	return pressed, nil
}

// wayBack returns the address if it is of a page of this site, and otherwise the overview's. Either has a "?", so
// that more parameters can follow.
func wayBack(address string) string {
	rest, isRelative := strings.CutPrefix(address, "./")
	if !isRelative || !strings.Contains(rest, "?") || strings.ContainsAny(rest, `/\#`) {
		return "./?"
	}
	return address
}

// A target is what a row's buttons act on. An empty field picks everything.
type target struct {
	Stream, Group, EventID, Key, CauseID string
	// Back is the page that has the buttons.
	Back string
}

// Link returns the address of the question that a button asks.
func (t target) Link(action string) string {
	return link("act", "action", action,
		"stream", t.Stream, "group", t.Group, "id", t.EventID, "key", t.Key, "cause", t.CauseID, "back", t.Back)
}

func groupTarget(stream, groupName, back string) target {
	return target{Stream: stream, Group: groupName, Back: back}
}

func eventTarget(stream, groupName, eventID, back string) target {
	return target{Stream: stream, Group: groupName, EventID: eventID, Back: back}
}

func causeTarget(cause deadletter.Cause, back string) target {
	return target{Stream: cause.Stream, Group: cause.Group, CauseID: cause.ID, Back: back}
}

// listTarget picks all that a list with this query has.
func listTarget(query url.Values, back string) target {
	return target{
		Stream:  query.Get("stream"),
		Group:   query.Get("group"),
		EventID: query.Get("id"),
		Key:     query.Get("key"),
		CauseID: query.Get("cause"),
		Back:    back,
	}
}
