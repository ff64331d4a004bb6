package lane

import (
	"fmt"
	"slices"
)

// A task is one step of a procedure. It may add tasks to the agenda, and may make one call, with ask.
type task func()

// An agenda runs tasks one after the other. The tasks that a task adds come straight after it, so a procedure can use
// another in the way that a function calls another.
//
// No task starts until the call of the one before it has its reply. That is what makes the order of a list of tasks
// the order in which the servers see their effects.
type agenda struct {
	// waiting is a stack: its last task is the next.
	waiting []task
	// added has, in order, what the latest task or input has added. It comes before all that is waiting.
	added []task

	// call, unless nil, has been asked for and not yet answered. onReply takes its reply.
	call    Call
	onReply func(Reply)
	// err, unless nil, has ended the term. No task runs after it.
	err error
}

// add has the tasks run, in order, once the present one has finished.
func (a *agenda) add(tasks ...task) {
	a.added = append(a.added, tasks...)
}

// run runs tasks until one makes a call or fails, or none is left.
func (a *agenda) run() {
	for a.call == nil && a.err == nil {
		slices.Reverse(a.added)
		a.waiting = append(a.waiting, a.added...)
		clear(a.added)
		a.added = a.added[:0]
		if len(a.waiting) == 0 {
			return
		}

		last := len(a.waiting) - 1
		next := a.waiting[last]
		a.waiting[last] = nil // It may keep a whole chunk in memory.
		a.waiting = a.waiting[:last]
		next()
	}
}

// fail ends the term.
func (a *agenda) fail(err error) {
	a.err = err
}

// ask puts a call in the plan, and has handle take its reply.
func ask[R Reply](t *Table, call Call, handle func(R)) {
	if t.agenda.call != nil {
		panic(fmt.Sprintf("lane: %T is asked for while %T has no reply", call, t.agenda.call))
	}
	t.agenda.call = call
	t.agenda.onReply = func(reply Reply) {
		expected, ok := reply.(R)
		if !ok {
			panic(fmt.Sprintf("lane: %T is no reply to %T", reply, call))
		}
		handle(expected)
	}
}

// answer takes the reply to the call.
func (a *agenda) answer(reply Reply) {
	handle := a.onReply
	a.call = nil
	a.onReply = nil
	handle(reply)
}
