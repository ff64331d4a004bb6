package fleet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFileIsReadAsPeopleWriteIt(t *testing.T) {
	list, err := parse("\uFEFF# tenants\r\n\r\n  acme\tpostgres://db/acme  # the first\r\nmüller-2 host=db dbname=m")
	require.NoError(t, err)
	require.Empty(t, list.Faults)
	require.Equal(t, []Entry{
		{Name: "acme", URL: "postgres://db/acme"},
		{Name: "müller-2", URL: "host=db dbname=m"},
	}, list.Entries)
}

func TestFaultsAreNamedAndShowNoPassword(t *testing.T) {
	list, err := parse(strings.Join([]string{
		"good postgres://db/good",
		"postgres://u:hunter2@db/nameless",
		"password=hunter2 host=db",
		"hunter2",
		"mistyped postgres://u:hunter2@db:port/a",
		"good postgres://u:hunter2@db/again",
	}, "\n"))
	require.NoError(t, err)
	require.Len(t, list.Entries, 1)
	var names []string
	for _, fault := range list.Faults {
		names = append(names, fault.Name)
		require.NotContains(t, fault.Err.Error(), "hunter2")
	}
	require.Equal(t, []string{"line 2", "line 3", "line 4", "mistyped", "line 6"}, names)

	_, err = list.Find("postgres://u:hunter2@db/a")
	require.ErrorContains(t, err, "--database-url")
	require.NotContains(t, err.Error(), "hunter2")
}

func TestEmptyAndHugeFilesAreRefused(t *testing.T) {
	_, err := parse("# nothing\n")
	require.ErrorContains(t, err, "no database")
	_, err = parse(strings.Repeat("x\n", 10*maxDatabases))
	require.ErrorContains(t, err, fmt.Sprint(maxDatabases))
}

func TestFileThatIsCutWithinALineStopsNothing(t *testing.T) {
	const text = "a postgres://db/a1\nb postgres://db/b22\nc postgres://db/c33\n"
	whole, err := parse(text)
	require.NoError(t, err)
	for length := 1; length < len(text); length++ {
		if text[length-1] == '\n' || text[length] == '\n' {
			continue // That is what a file looks like from which the later lines were removed on purpose.
		}
		cut, err := parse(text[:length])
		require.NoError(t, err)
		next, isPartial := cut.follow(whole.Entries)
		require.Equal(t, whole.Entries, next, "cut to %q", text[:length])
		require.True(t, isPartial)
	}
}

func TestWholeFileAddsChangesAndRemoves(t *testing.T) {
	running := []Entry{{Name: "a", URL: "postgres://db/a"}, {Name: "b", URL: "postgres://db/b"}}
	for _, text := range []string{
		"a postgres://db/a",
		"a postgres://elsewhere/a\nc postgres://db/c\n",
		"a postgres://db/a\nb postgres://db/b\nc postgres://db/c",
	} {
		list, err := parse(text)
		require.NoError(t, err)
		next, isPartial := list.follow(running)
		require.Equal(t, list.Entries, next)
		require.False(t, isPartial)
	}
}
