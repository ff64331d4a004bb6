package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	tortureTime = flag.Duration("torture.time", 0, "go on for this long; every fault comes at least once")
	tortureSeed = flag.Uint64("torture.seed", 1, "seed of the schedule; 0 picks one")
)

func pickTortureSeed(t *testing.T) uint64 {
	t.Helper()
	seed := *tortureSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Log("seed", seed)
	return seed
}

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

// A faultLog is what a torture has done so far.
type faultLog struct {
	began time.Time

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

// isDue reports whether a fault is to be dealt. Once the time is up, only those are that have yet to take effect.
func (l *faultLog) isDue(f fault) bool {
	const mostTries = 10
	l.mu.Lock()
	defer l.mu.Unlock()
	isOwed := l.effective[f.name] == 0 && l.dealt[f.name] < mostTries
	return isOwed || time.Since(l.began) <= *tortureTime
}

func (l *faultLog) countFault(f fault, tookEffect bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dealt[f.name]++
	if tookEffect {
		l.effective[f.name]++
	}
}

// dealAll runs a schedule for each list of faults, all at once. A seed fixes the schedules, but not their interleaving.
func (w *torture) dealAll(seed uint64, lists ...[]fault) {
	w.Cleanup(func() {
		if w.Failed() {
			w.Logf("seed %d; the faults were:\n%s", seed, strings.Join(w.history, "\n"))
		}
	})
	var schedules sync.WaitGroup
	for i, faults := range lists {
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		schedules.Go(func() { w.deal(random, faults) })
	}
	schedules.Wait()
	w.False(w.Failed())

	var dealt, effective int
	for name, count := range w.dealt {
		dealt += count
		effective += w.effective[name]
		w.Positive(w.effective[name], "%q never took effect", name)
	}
	w.Logf("%d faults, %d seen to take effect", dealt, effective)
}

// deal inflicts the faults in shuffled rounds, until none is due.
func (w *torture) deal(random *rand.Rand, faults []fault) {
	someWasDue := true
	for someWasDue && !w.Failed() {
		someWasDue = false
		for _, i := range random.Perm(len(faults)) {
			if w.isDue(faults[i]) {
				someWasDue = true
				w.dealOne(random, faults[i])
			}
		}
	}
}

// dealOne sometimes lets everything recover afterwards. Otherwise the next fault comes in the middle of that.
func (w *torture) dealOne(random *rand.Rand, f fault) {
	w.note("%s", f.name)
	tookEffect := f.inflict(w, random)
	w.countFault(f, tookEffect)
	linger(random, time.Second)
	if random.IntN(3) == 0 {
		w.untilFlowing()
	}
}

// linger is part of the schedule: it is how long a fault lasts.
func linger(random *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(most))))
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
