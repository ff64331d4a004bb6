// Package shell spells out the commands that messages suggest.
package shell

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var plain = regexp.MustCompile(`^[\w./:@=+-]+$`)

// Line joins a command and its arguments, so that pasting the line runs just that.
func Line(command string, args ...string) string {
	words := []string{command}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		words = append(words, "--")
	}
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	return strings.Join(words, " ")
}

// Flag returns a flag to add to a command, with a space before it.
func Flag(name, value string) string { return " --" + name + "=" + quote(value) }

// quote spells out whatever a terminal would not show as it is, and the backticks that surround a command in a message.
func quote(arg string) string {
	switch {
	case plain.MatchString(arg):
		return arg
	case !strings.ContainsFunc(arg, func(r rune) bool { return !unicode.IsPrint(r) || r == '`' || r == unicode.ReplacementChar }):
		return "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	var b strings.Builder
	for _, c := range []byte(arg) {
		if c < ' ' || c > '~' || strings.ContainsRune("`'\\", rune(c)) {
			fmt.Fprintf(&b, `\x%02x`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return "$'" + b.String() + "'"
}
