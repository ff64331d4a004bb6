package lane

import "github.com/tailpost/tailpost/internal/wire"

// publish sends the chunk's Pub/Sub messages, at most once. Only the main path publishes, so a refill or a replay does
// not, and a held stream does not delay its subscribers.
//
// The claim is committed before anything is sent. A crash between the two loses messages, which Pub/Sub allows. The
// other order would repeat them.
func (t *Table) publish(chunk wire.Chunk) {
	var claimedAfter wire.Position
	claim := func() {
		ask(t, ClaimPublishing{Through: chunk.To}, func(claimed Claimed) {
			if claimed.Err != nil {
				t.agenda.fail(claimed.Err)
				return
			}
			claimedAfter = claimed.After
		})
	}
	send := func() {
		messages := t.messagesAfter(chunk, claimedAfter)
		if len(messages) > 0 {
			ask(t, Publish{Messages: messages}, func(Done) {})
		}
	}
	t.agenda.add(claim, send)
}

// hasMessages reports whether any of the chunk's events is to be published.
func (t *Table) hasMessages(chunk wire.Chunk) bool {
	for _, run := range chunk.Runs {
		settings := t.settings.Of(run.Stream)
		for _, e := range run.Events {
			if settings.ModeOf(e.Position.ID).Publishes() {
				return true
			}
		}
	}
	return false
}

// messagesAfter returns the payloads of the chunk's events that are after the position and are to be published.
func (t *Table) messagesAfter(chunk wire.Chunk, after wire.Position) []Messages {
	var all []Messages
	for _, run := range chunk.Runs {
		settings := t.settings.Of(run.Stream)
		var payloads [][]byte
		for _, e := range run.Events[wire.CountThrough(run.Events, after):] {
			if settings.ModeOf(e.Position.ID).Publishes() {
				payloads = append(payloads, e.Packed.Payload())
			}
		}
		if len(payloads) > 0 {
			all = append(all, Messages{Channel: run.Stream, Payloads: payloads})
		}
	}
	return all
}
