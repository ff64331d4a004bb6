package schedule

import "time"

// In an outage, the events that have not been tried are stopped too, so that the service gets only probes. But while a
// broken tenant keeps writing new keys, many fail in a row although the service is up, and each stop would keep the
// healthy keys waiting until a probe happened on one. So the more keys of a type have lately turned out to be broken,
// the more must fail in a row before its untried events are stopped. Those failures use no attempt.

const (
	// extraPerBrokenKey is how many more keys may fail in a row for each that has turned out to be broken.
	extraPerBrokenKey = 4
	// extraKeptPerSuccess is the part of that allowance which outlasts a success. With steady traffic, the allowance
	// settles at 256 times the usual run of failures. Once the broken keys are gone, a few hundred successes end it.
	extraKeptPerSuccess = 63.0 / 64

	// maxExtraKeys bounds the calls that this adds to a real outage.
	maxExtraKeys = 1000
	// maxExtraTime bounds how long those calls may keep all the workers from other types, if they fail slowly.
	maxExtraTime = 5 * time.Second
)

// A tolerance decides when so many keys of one type have failed in a row that its untried events must wait.
type tolerance struct {
	// freshFailures has the keys that have failed since the type last worked, and were not known to be broken.
	freshFailures failedKeys
	// extraKeys is how many more of them it takes than the keysForOutage that are enough for a healthy type.
	extraKeys float64
}

func (t *tolerance) recordFreshFailure(key failedKey) {
	t.freshFailures = t.freshFailures.with(key, keysForOutage+maxExtraKeys)
}

// recordBrokenKey is for a key that has failed although its type has worked since the key began to wait.
func (t *tolerance) recordBrokenKey() {
	t.extraKeys = min(t.extraKeys+extraPerBrokenKey, maxExtraKeys)
}

func (t *tolerance) recordSuccess() {
	t.extraKeys *= extraKeptPerSuccess
}

// isUsedUp reports whether the fresh failures are too many, or have taken too much of so many workers' time.
func (t *tolerance) isUsedUp(workers int) bool {
	if len(t.freshFailures) < keysForOutage {
		return false
	}
	var took time.Duration
	for _, key := range t.freshFailures {
		took += key.took
	}
	areTooMany := len(t.freshFailures) >= keysForOutage+int(t.extraKeys)
	return areTooMany || took >= time.Duration(workers)*maxExtraTime
}
