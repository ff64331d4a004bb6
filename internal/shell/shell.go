// Package shell spells out the commands that messages suggest.
package shell

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w./:@=+-]+$`)

// Line joins a command and its arguments, quoted so that pasting the line runs nothing else.
func Line(command string, args ...string) string {
	words := []string{command}
	for _, arg := range args {
		if !plain.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}
