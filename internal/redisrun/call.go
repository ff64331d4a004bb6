package redisrun

import (
	"crypto/sha1" //nolint:gosec // Redis names scripts by it
	_ "embed"
	"encoding/hex"
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// Helpers is Lua that a script may put before its own source.
//
//go:embed helpers.lua
var Helpers string

// A Script is Lua that is called by its hash. Its source is sent only to a server that lacks it.
type Script struct {
	source string
	sha    string
}

// NewScript prepares a script. Scripts have no shebang line: Redis 6.2 refuses one, and it would stop a
// script that frees memory from running in a full Redis.
func NewScript(source string) *Script {
	sum := sha1.Sum([]byte(source)) //nolint:gosec // see the import
	return &Script{source: source, sha: hex.EncodeToString(sum[:])}
}

// A Call is a script or a command. The client may send it twice, unless it is marked Once.
type Call struct {
	// args is the whole command, starting with its name.
	args []any
	// The keys are the keyCount arguments that start at args[firstKey].
	firstKey int
	keyCount int
	// script is nil for a plain command.
	script    *Script
	once      bool
	replySize int
}

// Call binds the script to its keys, which must share a Cluster slot, and to its arguments.
func (s *Script) Call(keys []string, args ...any) Call {
	const firstKey = 3 // after EVALSHA, the hash and the number of keys
	command := make([]any, 0, firstKey+len(keys)+len(args))
	command = append(command, "evalsha", s.sha, len(keys))
	for _, key := range keys {
		command = append(command, key)
	}
	command = append(command, args...)
	return Call{args: command, firstKey: firstKey, keyCount: len(keys), script: s}
}

// Command is a plain command whose first argument is its only key.
func Command(name, key string, args ...any) Call {
	return Call{args: append([]any{name, key}, args...), firstKey: 1, keyCount: 1}
}

// With adds arguments.
func (c Call) With(args ...string) Call {
	for _, arg := range args {
		c.args = append(c.args, arg)
	}
	return c
}

// Expect allows the call the time that a reply of up to this many bytes needs.
func (c Call) Expect(bytes int) Call {
	c.replySize = bytes
	return c
}

// Once stops the client from sending the call again when its reply is lost.
func (c Call) Once() Call {
	c.once = true
	return c
}

func (c Call) key(i int) string {
	key, _ := c.args[c.firstKey+i].(string)
	return key
}

// in returns a copy of the call with the namespace before each key.
func (c Call) in(namespace wire.Namespace) Call {
	c.args = slices.Clone(c.args)
	for i := range c.keyCount {
		c.args[c.firstKey+i] = namespace.Key(c.key(i))
	}
	return c
}

// withSource returns a copy of a script's call that sends the source in place of the hash.
func (c Call) withSource() Call {
	c.args = append([]any{"eval", c.script.source}, c.args[2:]...)
	return c
}

// totalSize estimates how many bytes the calls put on the link, in both directions.
func totalSize(calls []Call) int {
	bytes := 0
	for _, call := range calls {
		bytes += call.replySize
		for _, arg := range call.args {
			switch arg := arg.(type) {
			case string:
				bytes += len(arg)
			case []byte:
				bytes += len(arg)
			}
		}
	}
	return bytes
}
