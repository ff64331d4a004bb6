package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var tortureTime = flag.Duration("torture.time", 15*time.Second, "deal faults for this long, and until each kind has come")

// A fault reports whether it was seen to take effect. Every kind has to, at least once in a run.
type fault struct {
	name    string
	inflict func(*torture, *rand.Rand) (tookEffect bool)
}

// surely is for a fault that fails the test itself unless it takes effect.
func surely(inflict func(*torture, *rand.Rand)) func(*torture, *rand.Rand) bool {
	return func(w *torture, random *rand.Rand) bool {
		inflict(w, random)
		return true
	}
}

// A schedule deals its faults one after another. So they may rely on a server that only this schedule takes down,
// and must insist on all else.
type schedule struct {
	faults []fault
	// rest is the longest time between two of them.
	rest time.Duration
	// areCommands means that they are an operator's commands, which the summary counts apart.
	areCommands bool
}

// A faultLog is what a torture has done so far.
type faultLog struct {
	began time.Time
	// faults and commands count those that were seen to take effect, and answers those that the witness has checked.
	faults, commands, answers atomic.Int64
	// orders is how many the final check has found in the ledger.
	orders int

	mu      sync.Mutex
	history []string
	// dealt and effective count each kind of fault.
	dealt, effective map[string]int
}

func newFaultLog() *faultLog {
	return &faultLog{began: time.Now(), dealt: map[string]int{}, effective: map[string]int{}}
}

func (l *faultLog) note(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	clock := time.Now().Format("15:04:05.000")
	line := fmt.Sprintf("%s %8.2fs %s", clock, time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
	l.history = append(l.history, line)
}

// story has a line for each fault so far.
func (l *faultLog) story() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.history, "\n")
}

// isDue reports whether a fault is to be dealt. Once the time is up, only those are that have yet to take effect.
func (l *faultLog) isDue(f fault) bool {
	const mostTries = 50
	l.mu.Lock()
	defer l.mu.Unlock()
	isOwed := l.effective[f.name] == 0 && l.dealt[f.name] < mostTries
	return isOwed || l.timeLeft() > 0
}

func (l *faultLog) timeLeft() time.Duration { return *tortureTime - time.Since(l.began) }

func (l *faultLog) timesEffective(f fault) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.effective[f.name]
}

func (l *faultLog) countFault(s schedule, f fault, tookEffect bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dealt[f.name]++
	if !tookEffect {
		return
	}
	l.effective[f.name]++
	if s.areCommands {
		l.commands.Add(1)
	} else {
		l.faults.Add(1)
	}
}

// countCommand counts one that has taken effect outside the schedules.
func (l *faultLog) countCommand(name string) {
	l.countFault(schedule{areCommands: true}, fault{name: name}, true)
}

// summarize ends with one line of names and values, which a script can add up over many runs.
func (w *torture) summarize() {
	if w.Failed() {
		story := w.story()
		w.Logf("the faults end:\n%s", story[max(len(story)-4000, 0):])
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(w.dealt)) {
		w.Logf("%4d of %4d took effect: %s", w.effective[name], w.dealt[name], name)
	}
	w.Logf("summary: passed=%t %s seconds=%.0f orders=%d answers=%d commands=%d faults=%d", !w.Failed(), w.setup,
		time.Since(w.began).Seconds(), w.orders, w.answers.Load(), w.commands.Load(), w.faults.Load())
}

// dealAll runs the schedules all at once. The seed fixes each one's choices, but not their interleaving.
func (w *torture) dealAll(schedules ...schedule) {
	var running sync.WaitGroup
	for i, s := range schedules {
		random := rand.New(rand.NewPCG(w.setup.seed, uint64(i+1)))
		running.Go(func() { w.deal(random, s) })
	}
	running.Wait()
	w.False(w.Failed())
	for _, s := range schedules {
		for _, f := range s.faults {
			w.Positive(w.timesEffective(f), "%q never took effect", f.name)
		}
	}
}

// deal inflicts the faults in shuffled rounds, until none is due.
func (w *torture) deal(random *rand.Rand, s schedule) {
	someWasDue := true
	for someWasDue {
		someWasDue = false
		for _, i := range random.Perm(len(s.faults)) {
			if w.isDue(s.faults[i]) && !w.Failed() {
				someWasDue = true
				w.dealOne(random, s, s.faults[i])
			}
		}
	}
}

// dealOne holds a fault back while nothing flows, so that the faults cannot keep the system down. Short of that, it
// deals the fault in the middle of the recovery from the last one.
func (w *torture) dealOne(random *rand.Rand, s schedule, f fault) {
	w.untilFlowedSince(time.Now().Add(-longestStall))
	w.untilBilledSince(time.Now().Add(-2 * longestStall))
	w.note("%s", f.name)
	tookEffect := f.inflict(w, random)
	w.countFault(s, f, tookEffect)
	rest := time.Duration(random.Int64N(int64(s.rest)))
	rest = min(rest, w.timeLeft())
	if !tookEffect {
		rest = max(rest, restAfterMiss)
	}
	time.Sleep(rest)
}

const (
	longestStall = 4 * time.Second
	// restAfterMiss keeps a fault from using up its tries in one bad moment, such as while Redis is empty.
	restAfterMiss = 100 * time.Millisecond
)

// linger is part of the schedule: it is how long a fault lasts.
func linger(random *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(most))))
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
