package wire

import (
	"fmt"
	"regexp"
	"strings"
)

// A Namespace goes before every key and channel of a database that shares its Redis. The empty one
// changes nothing. All other code uses bare names.
type Namespace string

// namespaceForm allows no character that has a meaning in a hash tag or in an ACL's pattern.
var namespaceForm = regexp.MustCompile(`^[\w.-]{0,64}$`)

// Check refuses what cannot be a namespace.
func (n Namespace) Check() error {
	if !namespaceForm.MatchString(string(n)) || n+":" == Reserved {
		const advice = `use up to 64 letters, digits, dots, dashes and underscores, and not "tailpost"`
		return fmt.Errorf("the namespace is %.80q: %s", n, advice)
	}
	return nil
}

// Key returns the name that a key or a channel has in Redis.
func (n Namespace) Key(name string) string {
	if n == "" {
		return name
	}
	prefix := string(n) + ":"
	// The prefix moves a stream to another Cluster slot. A key that must share that slot needs a new hash tag.
	if key, suffix, ok := splitBeside(name); ok {
		name = beside(prefix+key, suffix)
	}
	return prefix + name
}

// splitBeside returns the arguments from which beside made a name. ok is false for any other name.
func splitBeside(name string) (key, suffix string, ok bool) {
	rest, ok := strings.CutPrefix(name, Reserved+"{")
	if !ok {
		return "", "", false
	}
	tag, rest, _ := strings.Cut(rest, "}:")

	// The suffix is either "shards" or "KIND:GROUP". The key follows it, unless the tag is the key.
	suffixWords := 2
	if rest == shardsSuffix || strings.HasPrefix(rest, shardsSuffix+":") {
		suffixWords = 1
	}
	words := strings.SplitN(rest, ":", suffixWords+1)
	if len(words) <= suffixWords {
		return tag, rest, true
	}
	return words[suffixWords], strings.Join(words[:suffixWords], ":"), true
}
