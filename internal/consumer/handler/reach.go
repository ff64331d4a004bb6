package handler

// A reach is how long a statement may go on affecting the statements that follow it, other than through
// the rows that it writes.
//
// It is read from the statement's text, because Postgres cannot be asked: it lists no custom setting such
// as app.tenant, and it commits whatever follows a ROLLBACK. In doubt, a statement is given the longer reach.
type reach int

const (
	// reachesNothing is a query or a write.
	reachesNothing reach = iota
	// reachesTransaction lasts until the commit, like SET LOCAL, SET CONSTRAINTS or a savepoint.
	reachesTransaction
	// reachesSession outlasts the commit, like SET or CREATE TEMP TABLE.
	reachesSession
	// endsTransaction is COMMIT or ROLLBACK, under any of their names.
	endsTransaction
)

// reachOf returns the longest reach among the statements in sql.
func reachOf(sql string, known *functions) reach {
	t := tokenize(sql)
	longest := max(known.unnamed, t.reachOfCalls(known))
	// The END of a function's BEGIN ATOMIC body follows a semicolon, but is no COMMIT.
	inAtomicBody := false
	for i := range t {
		if t.is(i, "begin") && t.is(i+1, "atomic") {
			inAtomicBody = true
		}
		beginsStatement := i == 0 || t.is(i-1, ";")
		if !beginsStatement {
			continue
		}
		if inAtomicBody && t.is(i, "end") {
			inAtomicBody = false
			continue
		}
		longest = max(longest, t[i:].reachOfStatement(known))
	}
	return longest
}

// reachOfStatement judges the first statement by its opening words.
func (t tokens) reachOfStatement(known *functions) reach {
	switch t.at(0) {
	case "insert", "update", "delete", "merge", "values", "table", "copy", "call", "lock", "notify", "show", ";":
		return reachesNothing
	case "select", "with", "(":
		if t.selectsIntoTemporary() {
			return reachesSession
		}
		return reachesNothing
	case "create":
		return max(reachesTransaction, t.reachOfCreate())
	case "commit", "end", "abort":
		return endsTransaction
	case "rollback":
		if t.is(1, "to") || t.is(2, "to") {
			return reachesTransaction
		}
		return endsTransaction
	case "prepare":
		if t.is(1, "transaction") {
			return endsTransaction
		}
	case "set", "reset":
		return t.reachOfSet()
	case "do":
		return max(reachesTransaction, t.reachOfDo(known))
	}
	return reachesTransaction
}

// reachOfSet judges a SET or RESET statement.
func (t tokens) reachOfSet() reach {
	switch t.at(1) {
	case "local", "constraints", "transaction":
		return reachesTransaction
	}
	return reachesSession
}

// reachOfCreate judges a CREATE statement by how long the temporary object lasts that it makes, if it makes one.
func (t tokens) reachOfCreate() reach {
	isTemporary := t.saysTemporary(1) || (t.is(2, "replace") && t.saysTemporary(3))
	for i := 0; i < len(t) && !t.is(i, ";"); i++ {
		if t.is(i, "on") && t.is(i+1, "commit") && t.is(i+2, "drop") {
			return reachesTransaction
		}
		if t.is(i, "pg_temp") && t.is(i+1, ".") {
			isTemporary = true
		}
	}
	if isTemporary {
		return reachesSession
	}
	return reachesNothing
}

// selectsIntoTemporary reports whether the first statement is a SELECT INTO that makes a temporary table.
func (t tokens) selectsIntoTemporary() bool {
	for i := 0; i < len(t) && !t.is(i, ";"); i++ {
		if !t.is(i, "into") || t.is(i-1, "insert") || t.is(i-1, "merge") {
			continue
		}
		if t.saysTemporary(i+1) || t.is(i+1, "pg_temp") || t.is(i+2, "pg_temp") {
			return true
		}
	}
	return false
}

// saysTemporary reports whether the keyword TEMPORARY, in any of its spellings, begins at i.
func (t tokens) saysTemporary(i int) bool {
	if t.is(i, "local") || t.is(i, "global") {
		i++
	}
	return t.is(i, "temp") || t.is(i, "temporary")
}

// reachOfDo judges a DO statement by its body, which is a string.
func (t tokens) reachOfDo(known *functions) reach {
	longest := reachesNothing
	for i := 0; i < len(t) && !t.is(i, ";"); i++ {
		if t[i].kind == literal {
			longest = max(longest, tokenize(t[i].text).reachOfBody(known))
		}
	}
	return longest
}

// reachOfBody judges the body of a function or a DO block.
func (t tokens) reachOfBody(known *functions) reach {
	longest := t.reachOfCalls(known)
	for i := range t {
		switch {
		case t[i].kind == literal:
			inner := tokenize(t[i].text).reachOfBody(known)
			// Dynamic SQL looks like EXECUTE '…' or EXECUTE format('…', …).
			isExecuted := t.is(i-1, "execute") || (t.is(i-3, "execute") && t.is(i-2, "format"))
			if !isExecuted {
				inner = min(inner, reachesTransaction) // it may be no SQL at all
			}
			longest = max(longest, inner)
		case !t.beginsStatement(i):
			continue
		case t.is(i, "set"), t.is(i, "reset"):
			longest = max(longest, t[i:].reachOfSet())
		case t.is(i, "create"):
			longest = max(longest, t[i:].reachOfCreate())
		}
	}
	return longest
}

// beginsStatement reports whether a statement of PL/pgSQL can begin at i.
func (t tokens) beginsStatement(i int) bool {
	switch t.at(i - 1) {
	case ";", "begin", "then", "else", "loop":
		return true
	}
	return i == 0
}

// reachOfCalls returns the longest reach among the functions that are called by name.
func (t tokens) reachOfCalls(known *functions) reach {
	longest := reachesNothing
	for i := range t {
		switch {
		case !t.is(i+1, "("):
			continue
		case !t.is(i, "set_config"):
			longest = max(longest, known.byName[t.at(i)])
		case t[i+1:].lastArgumentIsTrue(): // set_config's is_local
			longest = max(longest, reachesTransaction)
		default:
			longest = max(longest, reachesSession)
		}
	}
	return longest
}

// lastArgumentIsTrue looks at the list in parentheses with which t begins.
func (t tokens) lastArgumentIsTrue() bool {
	depth := 0
	for i := range t {
		switch t.at(i) {
		case "(":
			depth++
		case ")":
			depth--
		}
		if depth == 0 {
			return i > 0 && t[i-1].text == "true"
		}
	}
	return false
}
