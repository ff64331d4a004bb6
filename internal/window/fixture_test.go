package window

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/wire"
)

// server is a bare Redis that the tests share. Each test has a key of its own.
var server *redis.Client

func TestMain(m *testing.M) {
	process, err := localstack.StartRedis(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	server = redis.NewClient(&redis.Options{Addr: process.Addr()})
	code := m.Run()
	process.Remove()
	os.Exit(code)
}

var (
	firstEra = wire.Era{Shards: 1}
	roomy    = wire.Limit{MaxLen: 1000}
	token    = uuid.Must(uuid.NewV7())
)

// positionAfter is the position of the log after an event. Events are numbered from 1, one to a batch.
func positionAfter(event int) wire.Position {
	return wire.Position{Batch: int64(event), ID: wire.EndOfBatch, Token: token}
}

func markerAfter(event int) wire.Marker { return positionAfter(event).Marker(firstEra) }

// numbers returns first, first+1 and so on through last.
func numbers(first, last int) []int {
	var all []int
	for n := first; n <= last; n++ {
		all = append(all, n)
	}
	return all
}

// A stream plays the relay of one source, and the consumers, on one key.
type stream struct {
	*require.Assertions
	ctx    context.Context
	key    string
	window Window
	// last is the number of the last event appended.
	last int
	// unchecked counts the events appended since the last check.
	unchecked int64
	entryIDs  map[int]string
}

// newStream returns an empty stream that has the groups, and a marker before the first event.
func newStream(t *testing.T, groups ...string) *stream {
	s := &stream{
		Assertions: require.New(t),
		ctx:        t.Context(),
		key:        uuid.NewString(),
		window:     New(redisrun.New(server), "main"),
		entryIDs:   map[int]string{},
	}
	s.reset("", markerAfter(0))
	for _, group := range groups {
		s.NoError(server.XGroupCreate(s.ctx, s.key, group, "0").Err())
	}
	return s
}

// asSource returns the same key as another source sees it.
func (s *stream) asSource(source string) *stream {
	other := *s
	other.window = New(s.window.redis, source)
	return &other
}

func (s *stream) reset(seen, to wire.Marker) {
	s.NoError(s.window.Reset(s.ctx, []wire.Reset{{Key: s.key, Seen: seen, To: to}})[0])
}

// tryAppend sends the events from first through last, expecting the marker to be just before them.
func (s *stream) tryAppend(first, last int, limit wire.Limit) wire.Appended {
	order := wire.Append{Key: s.key, From: markerAfter(first - 1), To: markerAfter(last), Limit: limit}
	for _, event := range numbers(first, last) {
		packed := wire.Pack(nil, []byte(strconv.Itoa(event)), nil, nil, time.Now(), nil, nil)
		order.Events = append(order.Events, wire.PackedEvent{Packed: packed})
	}
	return s.window.Append(s.ctx, []wire.Append{order})[0]
}

// append adds the next events.
func (s *stream) append(count int) {
	s.NoError(s.tryAppend(s.last+1, s.last+count, roomy).Err)
	s.last += count
	s.unchecked += int64(count)
	for _, entry := range s.entries() {
		s.entryIDs[s.eventOf(entry)] = entry.ID
	}
}

// checkWith runs a check. Unless the order says otherwise, it expects the last marker, and the stream has room.
func (s *stream) checkWith(order wire.Check) wire.Checked {
	order.Key = s.key
	order.Appended = s.unchecked
	if order.Marker == "" {
		order.Marker = markerAfter(s.last)
	}
	if order.Limit.MaxLen == 0 {
		order.Limit.MaxLen = roomy.MaxLen
	}
	s.unchecked = 0
	outcome := s.window.CheckAndTrim(s.ctx, []wire.Check{order})[0]
	s.NoError(outcome.Err)
	return outcome
}

// check runs a check that trims none of a test's entries.
func (s *stream) check() wire.Checked { return s.checkWith(wire.Check{Keep: time.Hour}) }

// deliver has a group read its next entries, and returns their ids.
func (s *stream) deliver(group string, count int) []string {
	if count == 0 {
		return nil
	}
	args := &redis.XReadGroupArgs{
		Group: group, Consumer: "reader", Streams: []string{s.key, ">"}, Count: int64(count), Block: -1,
	}
	read, err := server.XReadGroup(s.ctx, args).Result()
	s.NoError(err)
	var ids []string
	for _, entry := range read[0].Messages {
		ids = append(ids, entry.ID)
	}
	return ids
}

// finish has a group read and acknowledge its next entries.
func (s *stream) finish(group string, count int) {
	for _, id := range s.deliver(group, count) {
		s.NoError(server.XAck(s.ctx, s.key, group, id).Err())
	}
}

// run sends a command as another program would.
func (s *stream) run(command ...any) { s.NoError(server.Do(s.ctx, command...).Err()) }

func (s *stream) entries() []redis.XMessage {
	entries, err := server.XRange(s.ctx, s.key, "-", "+").Result()
	s.NoError(err)
	return entries
}

func (s *stream) eventOf(entry redis.XMessage) int {
	event, err := strconv.Atoi(fmt.Sprint(entry.Values["event_id"]))
	s.NoError(err)
	return event
}

// events returns the numbers of the events that the stream has.
func (s *stream) events() []int {
	var events []int
	for _, entry := range s.entries() {
		events = append(events, s.eventOf(entry))
	}
	return events
}

// notes returns what follows the prefix in each of the source's notes that has it.
func (s *stream) notes(prefix string) []string {
	consumers, err := server.XInfoConsumers(s.ctx, s.key, s.window.group).Result()
	if redis.HasErrorPrefix(err, "NOGROUP") {
		return nil
	}
	s.NoError(err)
	var values []string
	for _, consumer := range consumers {
		if value, ok := strings.CutPrefix(consumer.Name, prefix); ok {
			values = append(values, value)
		}
	}
	return values
}

// marker returns the marker that is stored, or "".
func (s *stream) marker() wire.Marker {
	markers := s.notes("at:")
	if len(markers) == 0 {
		return ""
	}
	s.Len(markers, 1)
	return wire.Marker("at:" + markers[0])
}
