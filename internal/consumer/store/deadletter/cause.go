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
	opening    = "^([^\n]*[{:[])?[ \t\r]*\n"
	whiteSpace = "[ \t\r\n]+"

	// numbered matches a word with a digit in it.
	numbered = `[A-Za-z_-]*[0-9][A-Za-z0-9_-]*`
	// code matches a number that names a kind of error, such as E1001 or SQLSTATE 23505, and the character after it.
	code = `(?:(?:E|ER|ERR|ERR_|ERR-|ORA-)[0-9]{2,6}|(?:SQLSTATE|HTTP|[Ss]tatus|[Cc]ode|errno)["=: ]+[0-9A-Z]{1,5})` +
		`[^A-Za-z0-9_-]`

	// Each code or number is first put between two marks. A code has taken in the character after it, so markedNumber
	// then matches only the numbers. One pattern with a group would do, but takes Postgres several times as long.
	codeOrNumber = code + "|" + numbered
	markedNumber = "\x01" + numbered + "\x02"

	// These count characters, as Postgres's left() does.
	joinedLength   = 2000
	headlineLength = 320
	causeLength    = 160
)

var (
	openingPattern      = regexp.MustCompile(opening)
	whiteSpacePattern   = regexp.MustCompile(whiteSpace)
	codeOrNumberPattern = regexp.MustCompile(codeOrNumber)
	markedNumberPattern = regexp.MustCompile(markedNumber)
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
	// The space lets a code end the headline.
	marked := codeOrNumberPattern.ReplaceAllString(Headline(message)+" ", "\x01${0}\x02")
	masked := markedNumberPattern.ReplaceAllString(marked, "#")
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

	markedSQL = fmt.Sprintf(`regexp_replace(%s || ' ', '%s', E'\x01\\&\x02', 'g')`, headlineSQL, codeOrNumber)
	maskedSQL = fmt.Sprintf(`translate(regexp_replace(%s, '%s', '#', 'g'), E'\x01\x02', '')`, markedSQL, markedNumber)
	causeSQL  = fmt.Sprintf(`coalesce(nullif(left(btrim(%s), %d), ''), '(none)')`, maskedSQL, causeLength)
)
