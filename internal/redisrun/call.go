package redisrun

import (
	"context"
	"crypto/sha1" //nolint:gosec // Redis names scripts by it
	_ "embed"
	"encoding/hex"

	"github.com/redis/go-redis/v9"
)

// Helpers is Lua that a script may put before its own source.
//
//go:embed helpers.lua
var Helpers string

// A Script is Lua that is sent whole only to a server that lacks it.
type Script struct{ source, sha string }

// NewScript prepares a script. Scripts have no shebang: 6.2 refuses it, and it would stop a
// script that frees memory from running in a full Redis.
func NewScript(source string) *Script {
	sum := sha1.Sum([]byte(source)) //nolint:gosec // see the import
	return &Script{source, hex.EncodeToString(sum[:])}
}

// A Call is a script or a command. The client may send it twice, unless it is marked Once.
type Call struct {
	key    string
	args   []any
	script *Script
	once   bool
}

// Call binds the script to its keys, which must share a Cluster slot, and arguments.
func (s *Script) Call(keys []string, args ...any) Call {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.sha, len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	return Call{key: keys[0], args: append(all, args...), script: s}
}

// With adds arguments.
func (c Call) With(args ...string) Call {
	for _, arg := range args {
		c.args = append(c.args, arg)
	}
	return c
}

// Command is a plain command whose first argument is its key.
func Command(name, key string, args ...any) Call {
	return Call{key: key, args: append([]any{name, key}, args...)}
}

// Once stops the client from sending the call again when its reply is lost.
func (c Call) Once() Call {
	c.once = true
	return c
}

type unrepeatable struct{ *redis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

func (c Call) queue(ctx context.Context, pipe redis.Pipeliner) *redis.Cmd {
	cmd := redis.NewCmd(ctx, c.args...)
	if c.once {
		_ = pipe.Process(ctx, unrepeatable{cmd}) // queuing cannot fail
	} else {
		_ = pipe.Process(ctx, cmd)
	}
	return cmd
}

// whole is the call with its script spelled out.
func (c Call) whole() Call {
	c.args = append([]any{"eval", c.script.source}, c.args[2:]...)
	return c
}

// Rows reads a script's reply that is a list of lists of strings.
func Rows(reply *redis.Cmd) ([][]string, error) {
	lists, err := reply.Slice()
	rows := make([][]string, len(lists))
	for i, list := range lists {
		rows[i] = Strings(list)
	}
	return rows, err
}

// Strings reads a part of a reply that is a list of strings.
func Strings(list any) []string {
	values, _ := list.([]any)
	all := make([]string, len(values))
	for i, value := range values {
		all[i], _ = value.(string)
	}
	return all
}
