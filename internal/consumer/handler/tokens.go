package handler

import "strings"

type tokenKind int

const (
	// A word is a keyword, a number or a name, quoted or not.
	word tokenKind = iota
	// A literal is a string constant, without its quotes.
	literal
	// A symbol is any other character.
	symbol
)

type token struct {
	kind tokenKind
	text string
}

// tokens is a piece of SQL in lower case, without its spaces and comments.
type tokens []token

// is reports whether there is a token at i, and it is this word or symbol.
func (t tokens) is(i int, text string) bool { return t.at(i) == text }

// at returns the word or symbol at i. It is empty for a literal, and beyond either end.
func (t tokens) at(i int) string {
	if i < 0 || i >= len(t) || t[i].kind == literal {
		return ""
	}
	return t[i].text
}

// tokenize splits SQL as Postgres would, as far as is needed to tell code from strings and comments.
func tokenize(sql string) tokens {
	rest := strings.ToLower(sql)
	found := make(tokens, 0, 32)
	for rest != "" {
		var text string
		tag := dollarTag(rest)
		switch {
		case rest[0] <= ' ':
			rest = rest[1:]
		case strings.HasPrefix(rest, "--"):
			rest = skipLine(rest)
		case strings.HasPrefix(rest, "/*"):
			rest = skipComment(rest)
		case tag != "":
			text, rest, _ = strings.Cut(rest[len(tag):], tag)
			found = append(found, token{kind: literal, text: text})
		case strings.HasPrefix(rest, "e'"):
			text, rest = cutQuoted(rest[1:], withBackslashes)
			found = append(found, token{kind: literal, text: text})
		case rest[0] == '\'':
			text, rest = cutQuoted(rest, plain)
			found = append(found, token{kind: literal, text: text})
		case rest[0] == '"':
			text, rest = cutQuoted(rest, plain)
			found = append(found, token{kind: word, text: text})
		case isInWord(rest[0]):
			text, rest = cutWord(rest)
			found = append(found, token{kind: word, text: text})
		default:
			found = append(found, token{kind: symbol, text: rest[:1]})
			rest = rest[1:]
		}
	}
	return found
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isInWord(c byte) bool {
	return 'a' <= c && c <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}

func cutWord(s string) (text, rest string) {
	end := 0
	for end < len(s) && isInWord(s[end]) {
		end++
	}
	return s[:end], s[end:]
}

// dollarTag returns the $$ or $name$ with which s begins, if it does.
func dollarTag(s string) string {
	if len(s) < 2 || s[0] != '$' || isDigit(s[1]) {
		return ""
	}
	for i := 1; i < len(s) && isInWord(s[i]); i++ {
		if s[i] == '$' {
			return s[:i+1]
		}
	}
	return ""
}

func skipLine(s string) string {
	end := strings.IndexAny(s, "\r\n")
	if end < 0 {
		return ""
	}
	return s[end:]
}

// skipComment skips the block comment with which s begins. Such comments nest.
func skipComment(s string) string {
	depth := 0
	for s != "" {
		switch {
		case strings.HasPrefix(s, "/*"):
			depth++
			s = s[2:]
		case strings.HasPrefix(s, "*/"):
			depth--
			s = s[2:]
		default:
			s = s[1:]
		}
		if depth == 0 {
			break
		}
	}
	return s
}

type quoting int

const (
	plain quoting = iota
	withBackslashes
)

// cutQuoted cuts off the text that the first character of s quotes. A doubled quote stands for one.
func cutQuoted(s string, style quoting) (text, rest string) {
	quote := s[:1]
	for i := 1; i < len(s); i++ {
		switch {
		case style == withBackslashes && s[i] == '\\':
			i++ // skip the escaped character
		case s[i] != quote[0]:
			continue
		case strings.HasPrefix(s[i+1:], quote):
			i++ // skip the second quote
		default:
			return strings.ReplaceAll(s[1:i], quote+quote, quote), s[i+1:]
		}
	}
	return s[1:], ""
}
