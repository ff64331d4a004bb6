package consumerkit

import (
	"context"
	"errors"
	"time"

	"github.com/tailpost/tailpost/internal/inbox"
)

// retryLetters gives one more attempt to each dead letter that an operator has asked for.
func (c *Consumer) retryLetters(ctx context.Context) {
	working, cancel := outlive(ctx, c.cfg.ShutdownTimeout)
	defer cancel()
	c.outage("retry dead letters").Repeat(ctx, time.Second, 5*time.Second, func(bounded context.Context) (bool, error) {
		letter, found, err := c.inbox.Letters().NextRetry(bounded, c.cfg.Stream, c.cfg.Group)
		if !found {
			return false, err
		}

		m, err := c.decode(letter.EntryID, letter.Fields)
		m.Attempt = letter.Attempts + 1
		if err == nil {
			if err = c.workers.Acquire(working, 1); err == nil {
				_, err = c.apply(working, []Message{m}, letter.EventID)
				c.workers.Release(1)
			}
		}
		if err == nil {
			c.telemetry.count(applied, 1)
			return true, nil
		}

		if i, ok := errors.AsType[inbox.Interruption](err); ok && i.Excuses == 0 || working.Err() != nil {
			letter.Retry = true
		} else {
			letter.Attempts, letter.Error, err = m.Attempt, errorText(err, 16<<10), nil
			c.telemetry.died(letter)
		}
		// The request has been withdrawn, so keep at it: an outage must not swallow it.
		updating, updated := outlive(working, time.Second)
		defer updated()
		c.outage("update a dead letter").Repeat(updating, 0, 5*time.Second, func(ctx context.Context) (bool, error) {
			err := c.inbox.Letters().Update(ctx, letter)
			if err == nil {
				updated()
			}
			return false, err
		})
		return true, err
	})
}
