package integration

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/outbox"
)

func TestCausesFoldIDsButKeepErrorCodesAndIndentedErrorsApart(t *testing.T) {
	causeByError := map[string]string{
		"E1001 for order 17":                           "E1001 for order #",
		"E1001 for order A18":                          "E1001 for order #",
		"E2002 for order 17":                           "E2002 for order #",
		"refused: E2002":                               "refused: E2002",
		"no order E2002x7, ZE2002 or E20020001":        "no order #, # or #",
		"duplicate key (SQLSTATE 23505)":               "duplicate key (SQLSTATE 23505)",
		"status 503 after 20ms":                        "status 503 after #",
		"status 5031234":                               "status #",
		"{\n  \"error\": \"expired\",\n  \"id\": 7\n}": `{ "error": "expired", "id": # }`,
		"{\n  \"error\": \"declined\"\n}":              `{ "error": "declined" }`,
		"the bank says:\r\n\tno funds":                 "the bank says: no funds",
		"\nlate start":                                 "late start",
		"panic in 12\ngoroutine 7":                     "panic in #",
	}
	e := newEnv(t)
	e.startRelay()
	fail := func(_ context.Context, m consumerkit.Message) error {
		return consumerkit.Permanent(errors.New(string(m.Payload)))
	}
	e.consume(consumerkit.Config{}, func(ctx context.Context, _ pgx.Tx, m consumerkit.Message) error { return fail(ctx, m) })
	inRedis := e.config(consumerkit.Config{Group: "mail", SkipDeadLetters: true})
	inRedis.DB = nil
	e.run(consumerkit.NewRedisOnly(inRedis, fail))

	want := map[string]int64{}
	for text, cause := range causeByError {
		e.write(outbox.Event{Stream: "orders", Payload: []byte(text)})
		want[cause]++
	}
	e.untilLength("orders:dlq", 2*len(causeByError))
	for _, group := range []string{"billing", "mail"} {
		got := map[string]int64{}
		for _, cause := range ask[[]deadletter.Cause](e, "dlq", "summary", "--group", group) {
			got[cause.Cause] = cause.Letters
		}
		e.Equal(want, got, group)
	}
}
