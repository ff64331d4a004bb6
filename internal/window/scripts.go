package window

import (
	"context"
	"embed"
	"strconv"
	"strings"

	"github.com/tailpost/tailpost/internal/redisrun"
)

//go:embed *.lua
var luaFiles embed.FS

// lua joins the named files, in order. Redis has no way for one script to use another's functions.
func lua(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := luaFiles.ReadFile(name)
		if err != nil {
			panic(err) // a misspelt name, which stops every test as it starts
		}
		source.Write(text)
	}
	return source.String()
}

// withHelpers makes a script whose source may use the functions of redisrun's helpers.lua.
func withHelpers(source string) *redisrun.Script {
	return redisrun.NewScript(redisrun.Helpers + source)
}

// runOnEach runs a script once for each key, with the same arguments, and returns the first error.
func runOnEach(ctx context.Context, r *redisrun.Runner, script *redisrun.Script, keys []string, args ...string) error {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = script.Call([]string{key}).With(args...)
	}
	return r.All(ctx, calls)
}

// number reads an integer that a script has printed. An empty text reads as zero.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
