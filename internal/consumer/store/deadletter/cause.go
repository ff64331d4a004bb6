package deadletter

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// Letters whose errors differ only in ids and numbers have one cause. Letters in Redis are summed up in Go and those in
// Postgres in SQL, so this file has each step twice. Go and Postgres read its patterns alike.

const (
	// opening matches a first line that says nothing yet, such as the "{" of indented JSON.
	opening    = "^([^\n]*[{[:])?[ \t\r]*\n"
	whiteSpace = "[ \t\r\n]+"

	// numbered matches a word with a digit in it.
	numbered = `[A-Za-z_-]*[0-9][A-Za-z0-9_-]*`
	// code matches a number that names a kind of error, such as E1001 or SQLSTATE 23505, and the character after it.
	code = `(?:(?:E|ER|ERR|ERR_|ERR-|ORA-)[0-9]{2,6}|(?:SQLSTATE|HTTP|[Ss]tatus|[Cc]ode|errno)["=: ]+[0-9A-Z]{1,5})` +
		`[^A-Za-z0-9_-]`

	// These count characters, as Postgres's left() does.
	joinedLength   = 2000
	headlineLength = 320
	causeLength    = 160
)

var (
	openingPattern      = regexp.MustCompile(opening)
	whiteSpacePattern   = regexp.MustCompile(whiteSpace)
	codeOrNumberPattern = regexp.MustCompile("(" + code + ")|" + numbered)
)

// Headline is the first line of an error, which may be a whole stack trace. If that line only opens what follows, the
// headline joins the lines.
func Headline(message string) string {
	line, _, _ := strings.Cut(message, "\n")
	if openingPattern.MatchString(message) {
		line = whiteSpacePattern.ReplaceAllString(fmt.Sprintf("%.*s", joinedLength, message), " ")
	}
	return fmt.Sprintf("%.*s", headlineLength, line)
}

// CauseOf is the start of an error's headline, with each id and number as #. It keeps error codes.
func CauseOf(message string) string {
	// The space lets a code end the headline. Each match is put between two marks, and only a code keeps its text.
	marked := codeOrNumberPattern.ReplaceAllString(Headline(message)+" ", "\x01${1}\x02")
	masked := strings.ReplaceAll(marked, "\x01\x02", "#")
	masked = strings.NewReplacer("\x01", "", "\x02", "").Replace(masked)
	cause := fmt.Sprintf("%.*s", causeLength, strings.Trim(masked, " "))
	return cmp.Or(cause, "(none)")
}

// These are Headline and CauseOf in SQL, for the column "error".
var (
	headlineSQL = fmt.Sprintf(`
		left(CASE WHEN error ~ '%s' THEN regexp_replace(left(error, %d), '%s', ' ', 'g')
		          ELSE split_part(error, chr(10), 1) END, %d)`,
		opening, joinedLength, whiteSpace, headlineLength)

	markedSQL = fmt.Sprintf(`regexp_replace(%s || ' ', '(%s)|%s', E'\x01\\1\x02', 'g')`, headlineSQL, code, numbered)
	maskedSQL = fmt.Sprintf(`translate(replace(%s, E'\x01\x02', '#'), E'\x01\x02', '')`, markedSQL)
	causeSQL  = fmt.Sprintf(`coalesce(nullif(left(btrim(%s), %d), ''), '(none)')`, maskedSQL, causeLength)
)
