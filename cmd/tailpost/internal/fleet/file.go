// Package fleet works on all the databases that a file lists. One database's failure is only that database's problem.
//
// file.go reads the list. A Supervisor follows it, and runs a relay for each database. A Report sums up their statuses.
package fleet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tailpost/tailpost/internal/support/connect"
)

// The limits of a file.
const (
	maxFileBytes = 4 << 20
	maxDatabases = 5000
)

// An Entry is one database of the file.
type Entry struct {
	Name string
	// URL may have a password, and so is never shown.
	URL string
}

// A Fault is a line of the file that cannot be used.
type Fault struct {
	// Name is the database's, or "line N" if the line has none that is safe to show.
	Name string
	Err  error
}

// A List is what a file says.
type List struct {
	Entries []Entry
	Faults  []Fault
	// unfinished is the last entry, if no newline follows it. The file may then have been cut in the middle of a URL.
	unfinished Entry
}

// ReadList reads a file that has "NAME URL" on each line. It fails if the file lists nothing.
func ReadList(path string) (List, error) {
	text, err := readFile(path)
	if err != nil {
		return List{}, err
	}
	return parse(text)
}

// readFile leaves the path out of its errors, because what was given as the path may be a URL with a password.
func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot open the file of --databases: %w", errors.Unwrap(err))
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", fmt.Errorf("cannot read the file of --databases: %w", errors.Unwrap(err))
	}
	if len(content) > maxFileBytes {
		return "", fmt.Errorf("the file of --databases is over %d MiB: check that it is the right file", maxFileBytes>>20)
	}
	return string(content), nil
}

func parse(text string) (List, error) {
	var list List
	lineOf := map[string]int{}
	lines := strings.Split(strings.TrimPrefix(text, "\uFEFF"), "\n")
	for i, line := range lines {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if len(list.Entries)+len(list.Faults) == maxDatabases {
			return List{}, fmt.Errorf("the file of --databases lists over %d: share them among several files", maxDatabases)
		}

		number := i + 1
		entry, err := parseLine(line)
		if earlier, isRepeated := lineOf[entry.Name]; isRepeated {
			err = fmt.Errorf("line %d has the name %q too: give each database its own", earlier, entry.Name)
			entry.Name = ""
		}
		if entry.Name == "" {
			list.Faults = append(list.Faults, Fault{Name: fmt.Sprintf("line %d", number), Err: err})
			continue
		}
		lineOf[entry.Name] = number
		if err != nil {
			list.Faults = append(list.Faults, Fault{Name: entry.Name, Err: err})
			continue
		}
		list.Entries = append(list.Entries, entry)
		if number == len(lines) {
			list.unfinished = entry
		}
	}
	if len(list.Entries)+len(list.Faults) == 0 {
		return List{}, errors.New("the file of --databases lists no database: write `NAME URL` on each line")
	}
	return list, nil
}

// A name is fit for a page's path, a label and a shell. It has neither ":" nor "=", so it is no part of a URL.
var validName = regexp.MustCompile(`^[\p{L}\p{N}][\p{L}\p{N}_.-]{0,62}$`)

// parseLine quotes nothing of the line in its error. If only the URL is wrong, it still returns the name.
func parseLine(line string) (Entry, error) {
	end := strings.IndexFunc(line, unicode.IsSpace)
	if end < 0 || !validName.MatchString(line[:end]) {
		return Entry{}, errors.New("it is not `NAME URL`: begin it with a name of up to 63 letters, digits, " +
			"dots, dashes or underscores, and then a space")
	}
	entry := Entry{Name: line[:end], URL: strings.TrimSpace(line[end:])}
	if strings.Contains(entry.URL, "://") {
		// A URL has no space, so this can only be a comment.
		entry.URL, _, _ = strings.Cut(entry.URL, " #")
		entry.URL = strings.TrimSpace(entry.URL)
	}
	return entry, connect.CheckPostgres(entry.URL)
}

// Find returns the database of that name.
func (l List) Find(name string) (Entry, error) {
	for _, entry := range l.Entries {
		if entry.Name == name {
			return entry, nil
		}
	}
	for _, fault := range l.Faults {
		if fault.Name == name {
			return Entry{}, fmt.Errorf("database %q: %w", name, fault.Err)
		}
	}
	if !validName.MatchString(name) {
		return Entry{}, errors.New("--database takes a name from the file of --databases: for a URL, use --database-url")
	}
	return Entry{}, fmt.Errorf("the file of --databases has no database %q: `tailpost status` lists them", name)
}

// follow returns the databases that are to run, given those that do. A list that may be half written or mistyped can
// add to them, but removes and changes none. isPartial then says that it would have.
func (l List) follow(running []Entry) (next []Entry, isPartial bool) {
	mayBeCut := l.unfinished != Entry{} && !slices.Contains(running, l.unfinished)
	if len(l.Faults) == 0 && !mayBeCut {
		return l.Entries, false
	}

	next = slices.Clone(running)
	for _, entry := range l.Entries {
		isRunning := slices.ContainsFunc(running, func(other Entry) bool { return other.Name == entry.Name })
		if !isRunning {
			next = append(next, entry)
		}
	}
	isPartial = slices.ContainsFunc(running, func(entry Entry) bool { return !slices.Contains(l.Entries, entry) })
	return next, isPartial
}
