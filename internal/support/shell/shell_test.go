package shell

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAShellReadsBackTheSameWords(t *testing.T) {
	words := []string{"orders:0", "", "two words", "it's", `"$HOME" $(echo) \`, "a;b|c&d", "*", "~", "line\n", "`a`\xff\\'"}
	output, err := exec.CommandContext(t.Context(), "bash", "-c", Line(`printf '%s\0'`, words...)).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(words, "\x00")+"\x00", string(output))
}
