package jsonl

import (
	"bytes"
	"regexp"
)

// JSON escapes a character beyond U+FFFF as a pair of surrogates, such as \ud83d\ude00. One half alone means nothing,
// and encoding/json silently decodes it as U+FFFD. That would change a key or a payload, so such a line is refused.

// leadingEscape matches the escape at the start of a text. Its only group captures a surrogate that stands alone.
var leadingEscape = regexp.MustCompile(`(?i)^(?:` +
	`\\ud[89ab]..\\ud[c-f]..` + // a pair of surrogates
	`|(\\ud[89a-f]..)` + // one alone
	`|\\.)`) // any other escape

// loneSurrogate returns the first escape in valid JSON that is half of a character, or nil.
func loneSurrogate(data []byte) []byte {
	const longestEscape = len(`\ud83d\ude00`)
	for {
		start := bytes.IndexByte(data, '\\')
		if start < 0 {
			return nil
		}
		data = data[start:]

		// The regular expression is slow, so it sees only the escapes that may be surrogates.
		length := len(`\n`)
		if bytes.HasPrefix(data, []byte(`\ud`)) || bytes.HasPrefix(data, []byte(`\uD`)) {
			match := leadingEscape.FindSubmatch(data[:min(len(data), longestEscape)])
			if match[1] != nil {
				return match[1]
			}
			length = len(match[0])
		}
		data = data[min(len(data), length):]
	}
}
