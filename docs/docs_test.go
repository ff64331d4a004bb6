// Package docs holds the manual to the code.
package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// forEach calls check with the groups of each match in the README and the pages.
func forEach(t *testing.T, pattern string, check func(page string, groups []string)) {
	pages, err := filepath.Glob("*.md")
	require.NoError(t, err)
	matches := 0
	for _, page := range append(pages, "../README.md") {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, page), -1) {
			matches++
			check(page, match[1:])
		}
	}
	require.Positive(t, matches)
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func allGo(t *testing.T) string {
	var code strings.Builder
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".go" {
			code.WriteString(read(t, path))
		}
		return err
	}))
	return squeeze(code.String())
}

func TestSnippetsAreCompiledCode(t *testing.T) {
	code := allGo(t)
	forEach(t, "(?s)```go\n(.*?)```", func(page string, snippet []string) {
		assert.True(t, strings.Contains(code, squeeze(snippet[0])), "%s: no Go file has\n%s", page, snippet[0])
	})
}

func TestNamedTestsExist(t *testing.T) {
	code := allGo(t)
	forEach(t, "`(Test\\w+)`", func(page string, name []string) {
		assert.True(t, strings.Contains(code, "func "+name[0]+"("), "%s names %s", page, name[0])
	})
}

func TestLinksResolve(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w\n#-]`)
	forEach(t, `\]\(([\w./-]*)(?:#([\w-]+))?\)`, func(page string, link []string) {
		target := page
		if link[0] != "" {
			target = filepath.Join(filepath.Dir(page), link[0])
		}
		if _, err := os.Stat(target); assert.NoError(t, err, page) && link[1] != "" {
			anchors := punctuation.ReplaceAllString(strings.ReplaceAll(strings.ToLower(read(t, target)), " ", "-"), "")
			assert.True(t, strings.Contains(anchors, "#-"+link[1]+"\n"), "%s: %s has no heading %s", page, target, link[1])
		}
	})
}

func TestReferenceListsEveryMetric(t *testing.T) {
	reference := read(t, "reference.md")
	for line := range strings.Lines(read(t, "../integration/testdata/metrics.golden")) {
		name := strings.Fields(line)[0]
		assert.True(t, strings.Contains(reference, "`"+name+"`"), name)
	}
}
