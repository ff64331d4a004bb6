package integration

import (
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

func (e *env) tryWith(variable string, input io.Reader, args ...string) outcome {
	cmd := e.command(shared.binary, args...)
	cmd.Env = append(cmd.Env, variable)
	cmd.Stdin = input
	return e.finish(cmd)
}

func (e *env) wantBriefRefusal(o outcome, cause string) {
	e.Helper()
	e.Equal(2, o.code, "%.300s", o.out+o.errors)
	e.Less(len(o.errors), 1000)
	e.Contains(o.errors, cause)
}

// endless is a line without an end.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'x'
	}
	return len(p), nil
}

func TestEmitRefusesHugeInputBriefly(t *testing.T) {
	e := newEnv(t)
	emit := func(input io.Reader) outcome { return e.tryWith("TZ=UTC", input, "emit", "orders") }
	huge := strings.Repeat("x", 2<<20)
	e.wantBriefRefusal(emit(strings.NewReader(`{"payload": 1, "`+huge+`": 1}`)), "put your own fields inside payload")
	e.wantBriefRefusal(emit(strings.NewReader(`{"payload": 1, "headers": {"`+huge+`": true}}`)), "cannot be a JSON bool")
	e.wantBriefRefusal(e.try("emit", "orders", "1", "--deliver-at", huge[:50_000]), "write a time like")
	e.wantBriefRefusal(e.try("emit", "--"+huge[:50_000]), "--help")
	e.Zero(e.count("tailpost.outbox"))
}

func TestScaleEmitRefusesAHugeLineOrPayloadBriefly(t *testing.T) {
	e := newEnv(t)
	emit := func(input io.Reader) outcome { return e.tryWith("TZ=UTC", input, "emit", "orders") }
	e.wantBriefRefusal(emit(io.LimitReader(endless{}, 1<<30)), "line 1: longer than 64 MiB")
	e.wantBriefRefusal(emit(strings.NewReader(`{"payload": "`+strings.Repeat("x", 16<<20)+`"}`)), "line 1: ")
	e.Zero(e.count("tailpost.outbox"))
}

func TestEmitStopsWhileItsInputIsSilent(t *testing.T) {
	e := newEnv(t)
	reading, writing, err := os.Pipe()
	e.NoError(err)
	defer reading.Close()
	defer writing.Close()
	cmd := e.command(shared.binary, "emit", "orders")
	cmd.Stdin = reading
	process := e.start(cmd)
	// This is more than a pipe holds, so the command has begun to read.
	_, err = writing.WriteString("{\"payload\": 1}\n" + strings.Repeat(" ", 1<<20))
	e.NoError(err)
	process.End(syscall.SIGTERM)
	e.Equal(2, process.State().ExitCode())
	e.Contains(e.log.String(), "no event was written")
	e.Zero(e.count("tailpost.outbox"))
}

func TestNameWithWhiteSpaceAroundItIsRefusedUnlessItIsInUse(t *testing.T) {
	e := newEnv(t)
	for _, args := range [][]string{
		{"emit", " orders ", "1"},
		{"stream", "set", "orders\r", "--max-len", "1000"},
		{"group", "create", "orders\u00a0", "billing"},
		{"group", "create", "orders", "billing "},
		{"group", "pause", "orders", " billing"},
		{"replay", "orders", "--since", "1h", "--group", "new "},
		{"dlq", "list", "--stream", "orders "},
		{"push", "orders ", "billing", "--url", "http://" + e.freeAddress(), "--listen", "off"},
		{"push", "orders", "billing ", "--url", "http://" + e.freeAddress(), "--listen", "off"},
	} {
		e.wantBriefRefusal(e.try(args...), "has white space around it")
	}
	const line = `{"stream": " orders ", "payload": 1}`
	e.wantBriefRefusal(e.tryWith("TZ=UTC", strings.NewReader(line), "emit"), `line 1: stream " orders " has white space around it`)
	e.Zero(e.count("tailpost.outbox"))

	// A producer may have such a stream already.
	e.exec(`SELECT tailpost.emit(' orders ', '1')`)
	e.storeDeclaredGroup(" orders ", "billing ")
	e.tailpost("emit", " orders ", "1")
	e.Zero(e.tryWith("TZ=UTC", strings.NewReader(line), "emit").code)
	e.tailpost("group", "pause", " orders ", "billing ")
	e.Equal(3, e.count("tailpost.outbox"))

	// Its role may not be able to see that.
	role := value[string](e, `SELECT current_database() || '_producer'`)
	e.exec(`CREATE ROLE ` + role + `;
		GRANT USAGE ON SCHEMA tailpost TO ` + role + `;
		GRANT INSERT, SELECT (event_id) ON tailpost.outbox, tailpost.delayed TO ` + role)
	asProducer := "PGOPTIONS=-c role=" + role
	for _, o := range []outcome{
		e.tryWith(asProducer, nil, "emit", " orders ", "1"),
		e.tryWith(asProducer, strings.NewReader(line), "emit"),
	} {
		e.Zero(o.code, o.errors)
	}
}

func TestTimesAreReadInTheZoneOrRefused(t *testing.T) {
	e := newEnv(t)
	const newYork = "TZ=America/New_York"
	emitAt := func(zone, at string) outcome { return e.tryWith(zone, nil, "emit", "orders", "1", "--deliver-at", at) }
	e.wantBriefRefusal(emitAt(newYork, "2037-03-08 02:30"), "does not exist")
	e.wantBriefRefusal(emitAt("TZ=America/New_Yrok", "2037-03-08 12:00"), `TZ is "America/New_Yrok"`)
	e.Zero(emitAt(newYork, "2037-03-08 12:00").code)
	due := e.deliveryTime()
	e.Equal("2037-03-08T16:00:00Z", due.UTC().Format(time.RFC3339))

	e.tailpost("emit", "orders", "1", "--event-id", "a", "--key", "7")
	trace := e.tryWith(newYork, nil, "trace", "a").out
	printed := regexp.MustCompile(`\d{4}-\d\d-\d\d [\d:.]+ E[SD]T`).FindString(trace)
	e.NotEmpty(printed, trace)
	listed := e.tryWith(newYork, nil, "dlq", "list", "--since", printed)
	e.Zero(listed.code, listed.errors)
}
