package window

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A primary that has been demoted to a replica still accepts a PUBLISH, but tells only its own subscribers.
// So the script starts with a write that changes nothing. A replica refuses that, and the client then drops
// the connection.
var publishScript = redisrun.NewScript(`
	local unused_key = KEYS[1]
	local channel = ARGV[1]
	local FIRST_PAYLOAD = 2

	redis.call('DEL', unused_key)
	for i = FIRST_PAYLOAD, #ARGV do
	  redis.call('PUBLISH', channel, ARGV[i])
	end
	return 1`)

// Messages are payloads for one Pub/Sub channel.
type Messages struct {
	Channel  string
	Payloads [][]byte
	// Err is why they were not sent, or may not have been.
	Err error
}

// MaxMessages is the most Payloads that one Messages may have.
const MaxMessages = 1000

// maxPublishTries allows for each of a pool's connections still leading to a demoted primary.
const maxPublishTries = 20

// Publish sends the messages at most once, and sets each Err. It tries again only those that a
// demoted primary has refused, since they are known not to have been sent.
func Publish(ctx context.Context, r *redisrun.Runner, all []*Messages) {
	unsent := all
	for try := 0; try < maxPublishTries && len(unsent) > 0; try++ {
		calls := make([]redisrun.Call, len(unsent))
		for i, messages := range unsent {
			calls[i] = publishCall(r.Namespace, messages)
		}
		var refused []*Messages
		for i, reply := range r.Run(ctx, calls) {
			unsent[i].Err = reply.Err()
			if redis.IsReadOnlyError(reply.Err()) {
				refused = append(refused, unsent[i])
			}
		}
		unsent = refused
	}
}

func publishCall(namespace wire.Namespace, messages *Messages) redisrun.Call {
	// The runner adds the namespace only to keys, and a channel is not one.
	args := []any{namespace.Key(messages.Channel)}
	for _, payload := range messages.Payloads {
		args = append(args, payload)
	}
	unusedKey := wire.GroupKey(messages.Channel, "nothing", "")
	return publishScript.Call([]string{unusedKey}, args...).Once()
}
