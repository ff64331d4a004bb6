package integration

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// askAtTerminal runs tailpost up to its question. Agreeing returns what the command then printed.
func (e *env) askAtTerminal(args ...string) (question string, agree func() string) {
	e.Helper()
	question, finish := e.tryAtTerminal(args...)
	return question, func() string {
		o := finish()
		e.Zero(o.code, o.errors)
		return o.out + o.errors
	}
}

// tryAtTerminal is askAtTerminal for a command that may fail.
func (e *env) tryAtTerminal(args ...string) (question string, agree func() outcome) {
	e.Helper()
	keyboard, terminal, err := pty.Open()
	e.NoError(err)
	e.Cleanup(func() {
		_ = keyboard.Close()
		_ = terminal.Close()
	})
	var out bytes.Buffer
	cmd := e.command(shared.binary, args...)
	cmd.Stdin = terminal
	cmd.Stdout = &out
	pipe, err := cmd.StderrPipe()
	e.NoError(err)
	e.NoError(cmd.Start())
	e.Cleanup(func() { _ = cmd.Process.Kill() })

	stderr := bufio.NewReader(pipe)
	for !strings.HasSuffix(question, "[y/N]") {
		more, err := stderr.ReadString(']')
		question += more
		e.NoError(err, "it asked nothing: %s", question)
	}
	return question, func() outcome {
		_, err := keyboard.WriteString("y\n")
		e.NoError(err)
		rest, err := io.ReadAll(stderr)
		e.NoError(err)
		_ = cmd.Wait() // The exit code tells.
		return outcome{code: cmd.ProcessState.ExitCode(), out: out.String(), errors: string(rest)}
	}
}

func (e *env) signedIn(method, address string, form url.Values) (status int, page string) {
	e.Helper()
	request, err := http.NewRequestWithContext(e.ctx, method, address, strings.NewReader(form.Encode()))
	e.NoError(err)
	request.SetBasicAuth("ada", "secret")
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(request)
	e.NoError(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	e.NoError(err)
	return response.StatusCode, string(body)
}

// askInDashboard opens an action's question at one relay. Agreeing posts its form to another.
func (e *env) askInDashboard(query string) (question string, agree func() string) {
	e.Helper()
	asking := e.spawnRelay("asking", "--dashboard-password", "secret")
	acting := e.spawnRelay("acting", "--dashboard-password", "secret")
	e.untilStatus(asking.url+"/readyz", http.StatusOK)
	e.untilStatus(acting.url+"/readyz", http.StatusOK)
	status, question := e.signedIn(http.MethodGet, asking.url+"/act?"+query, nil)
	e.Equal(http.StatusOK, status, question)

	target := regexp.MustCompile(`method="post" action="\.([^"]*)"`).FindStringSubmatch(question)[1]
	form := url.Values{}
	for _, field := range regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`).FindAllStringSubmatch(question, -1) {
		form.Set(field[1], field[2])
	}
	return question, func() string {
		_, page := e.signedIn(http.MethodPost, acting.url+html.UnescapeString(target), form)
		return page
	}
}

// failUnlessHealthy fails on every key but "healthy".
func failUnlessHealthy(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	if m.Key == "healthy" {
		return apply(ctx, tx, m)
	}
	return errors.New("no such customer")
}

// failKeys has an event of each of n keys fail and reach the table. A healthy event follows each, so that the failures
// are not taken for an outage.
func (e *env) failKeys(table, prefix string, n int) {
	for _, name := range numbered(prefix, n) {
		rows := e.count(table)
		e.write(outbox.Event{ID: name, Stream: "orders", Key: name})
		e.untilRows(table, rows+1)
		e.write(outbox.Event{Stream: "orders", Key: "healthy"})
		e.untilEffects(rows + 1)
	}
}

func TestWhatAsksFirstChangesOnlyWhatItShowed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command   []string
		dashboard string
		// table is where the events are, and untouched has those of them that nothing has changed.
		table, untouched string
		asks, says       string
	}{
		"dlq discard": {
			command: []string{"dlq", "discard", "--all"}, table: letterRows, untouched: letterRows,
			asks: "3 dead letter(s)", says: "Discarded 3",
		},
		"dlq retry": {
			command: []string{"dlq", "retry", "--all"}, table: letterRows, untouched: lettersAtRest,
			asks: "3 of 3 dead letter(s) may have been overtaken", says: "3 dead letter(s) will be retried",
		},
		"parked bury": {
			command: []string{"parked", "bury", "--all"}, table: parkedRows, untouched: parkedRows,
			asks: "3 parked event(s)", says: "Buried 3",
		},
		"Discard all": {
			dashboard: "action=discard", table: letterRows, untouched: letterRows,
			asks: "Discard 3 dead letters?", says: "3 dead letters discarded",
		},
		"Retry all": {
			dashboard: "action=retry", table: letterRows, untouched: lettersAtRest,
			asks: "3 dead letters may have been overtaken", says: "3 dead letters will be retried",
		},
		"Try all now": {
			dashboard: "action=hurry", table: parkedRows, untouched: parkedRowsLater,
			asks: "Try 3 parked events now?", says: "3 parked events will be tried now",
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			cfg := consumerkit.Config{SkipDeadLetters: true, MaxAttempts: 1}
			if c.table == parkedRows {
				cfg = consumerkit.Config{Backoff: backoff(time.Hour)}
			}
			stop := e.consume(cfg, failUnlessHealthy)
			e.failKeys(c.table, "shown", 3)

			var question string
			var agree func() string
			if c.dashboard != "" {
				question, agree = e.askInDashboard(c.dashboard)
			} else {
				question, agree = e.askAtTerminal(c.command...)
			}
			e.Contains(question, c.asks)
			e.failKeys(c.table, "later", 5)
			stop()
			// The clock that dates them need not be the one that dates the question.
			e.backdateLettersAndWaits()

			e.Contains(agree(), c.says)
			e.ElementsMatch([]string{"later0", "later1", "later2", "later3", "later4"}, e.eventsIn(c.untouched))
		})
	}
}

func TestBurialSparesTheEventThatTookTheShownOnesPlace(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{Backoff: backoff(time.Hour)}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "a" && m.Attempt > 1 {
			return apply(ctx, tx, m)
		}
		return errDown
	})
	e.account("k", "a", "b")
	e.untilParked(2)
	_, agree := e.askAtTerminal("parked", "bury", "--all")
	e.Contains(e.tailpost("parked", "retry", "a", "--dry-run"), "1 parked event(s) would be tried")
	e.Zero(e.count(keysThatAreDue))
	e.tailpost("parked", "retry", "a")
	e.untilEffects(1)

	e.Contains(agree(), "1 of the 1 had been dealt with meanwhile")
	e.Empty(e.letters())
}

func TestLettersOfSeveralPagesAreAllChanged(t *testing.T) { changeManyLetters(newEnv(t), 10_500) }

func TestScaleHundredThousandLettersAreChanged(t *testing.T) { changeManyLetters(newEnv(t), 100_000) }

func changeManyLetters(e *env, letters int) {
	e.storeLetters(letters)
	e.Contains(e.tailpost("dlq", "list", "--limit", "10000"), "holds its key")
	e.Contains(e.tailpost("dlq", "retry", "--all", "--dry-run"), fmt.Sprint(letters, " dead letter(s) would be retried"))
	e.Contains(e.tailpost("dlq", "retry", "--all"), fmt.Sprint(letters, " dead letter(s) will be retried"))
	e.Equal(letters, e.count(lettersToRetry))
	e.LessOrEqual(e.mostLettersOfOneTransaction(), 1000)

	_, agree := e.askInDashboard("action=discard")
	e.Contains(agree(), " dead letters discarded")
	e.Zero(e.count(letterRows))
	e.Zero(e.count(waitingKeyRows))
}

func TestParkedEventsOfSeveralPagesAreAllChanged(t *testing.T) { changeManyParked(newEnv(t), 1100) }

func TestScaleThousandsOfParkedEventsAreChanged(t *testing.T) { changeManyParked(newEnv(t), 25_000) }

func changeManyParked(e *env, keys int) {
	e.storeParked(keys)
	e.Contains(e.tailpost("parked", "retry", "--all"), fmt.Sprint(keys, " parked event(s)"))
	e.Equal(keys, e.count(keysThatAreDue))
	e.Contains(e.tailpost("parked", "bury", "--all", "--yes"), fmt.Sprint("Buried ", keys))
	e.Equal(keys, e.count(heldKeyRows))
}
