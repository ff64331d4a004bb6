package integration

import (
	"net/http"
	"net/http/httptest"
	"strconv"
)

// castPushers starts n replicas of `tailpost push`, and the endpoint to which they send.
func (w *torture) castPushers(home *env, n int) {
	w.billing.exec(`CREATE UNIQUE INDEX ON effects (event_id)`)
	endpoint := httptest.NewServer(http.HandlerFunc(w.receivePush))
	w.Cleanup(endpoint.Close)
	for i := range n {
		w.consumers = append(w.consumers, home.cast("consumer-"+strconv.Itoa(i), func(own *env, a *actor) {
			cmd := own.command(shared.binary, "push", "orders", "billing", "--url", endpoint.URL,
				"--listen", "off", "--concurrency", "4", "--max-attempts", "1000", "--timeout", "3s")
			cmd.Env = append(cmd.Env, "POD_NAME="+a.name)
			a.Process = own.start(cmd)
		}))
	}
}

// receivePush goes wrong as an event's type says. Delivery is at least once, so it ignores an id that it has had.
func (w *torture) receivePush(reply http.ResponseWriter, request *http.Request) {
	id, eventType := request.Header.Get("Ce-Id"), request.Header.Get("Ce-Type")
	isFirstAttempt := request.Header.Get("Ce-Attempt") == "1"
	isDown, isNamed, err := readOutage(request.Context(), w.billing.db)
	switch {
	case err != nil:
		http.Error(reply, err.Error(), http.StatusServiceUnavailable)
	case isNamed:
		http.Error(reply, errDown.Error(), http.StatusServiceUnavailable)
	case isDown:
		http.Error(reply, errDown.Error(), http.StatusInternalServerError)
	case eventType == "bad", eventType == "mendable" && isFirstAttempt:
		http.Error(reply, eventType, http.StatusUnprocessableEntity)
	case eventType == "later" && countTry(id) == 1:
		reply.Header().Set("Retry-After", "4")
		http.Error(reply, "long enough to be parked", http.StatusConflict)
	default:
		const sql = insertEffect + ` ON CONFLICT DO NOTHING`
		_, err := w.billing.db.Exec(request.Context(), sql, id, request.Header.Get("Ce-Subject"), 0, "endpoint")
		if err != nil {
			http.Error(reply, err.Error(), http.StatusServiceUnavailable)
		}
	}
}
