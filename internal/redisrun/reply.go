package redisrun

import (
	"errors"

	"github.com/redis/go-redis/v9"
)

// A Reply is Redis's answer to one call, or the reason why there is none. It is the part of
// *redis.Cmd that we use: see server for why it is an interface. If the answer is nil, the error
// is redis.Nil.
type Reply interface {
	Err() error
	Text() (string, error)
	Bool() (bool, error)
	Int() (int, error)
	Int64() (int64, error)
	Uint64() (uint64, error)
	Slice() ([]any, error)
	StringSlice() ([]string, error)
	Int64Slice() ([]int64, error)
}

// Rows reads a script's reply that is a list of lists of strings.
func Rows(reply Reply) ([][]string, error) {
	lists, err := reply.Slice()
	rows := make([][]string, len(lists))
	for i, list := range lists {
		rows[i] = Strings(list)
	}
	return rows, err
}

// Strings reads a part of a reply that is a list of strings. Any other element becomes "".
func Strings(list any) []string {
	values, _ := list.([]any)
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i], _ = value.(string)
	}
	return texts
}

// Unreachable reports whether err is a failure to get an answer, rather than an answer.
func Unreachable(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return err != nil && !answered
}
