package connect

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRedisURLsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string][2]string{
		"localhost:6379\n":                        {"redis://localhost:6379", ""},
		"VALKEYS://u:p%40ss@host/2":               {"rediss://u:p%40ss@host/2", ""},
		"redis://:a,b@host":                       {"redis://:a,b@host", ""},
		"redis+cluster://:p@a:1,b:2":              {"redis://:p@a:1?addr=b%3A2", "cluster"},
		"rediss+sentinel://a:1,b:2?master_name=m": {"rediss://a:1?addr=b%3A2&master_name=m", "sentinel"},
		"redis://a?master_name=m&password=a+b":    {"redis://a?master_name=m&password=a%2Bb", "sentinel"},
		"redis://a:1/0?master_name=m":             {"redis://a:1/0?master_name=m", "sentinel"},
	} {
		url, topology, err := normalize(typed)
		require.NoError(t, err, typed)
		require.Equal(t, want, [2]string{url, topology})
	}
}

func TestBadURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for _, url := range []string{
		"redis://:hunter/2@host", "redis://:hunter#2@host", "redis://:hunter%2@host", "redis://u:hunter?2@host",
		"http://:hunter2@host", "redis://:hunter2@a,b", "redis+ring://:hunter2@a", "redis+sentinel://:hunter2@a", "redis://:hunter2@host/zero",
		"redis://a?master_name=m&password=a&hunter2", "redis://a?master_name=m&password=a;hunter2",
	} {
		_, err := Redis(url, Files{})
		require.Error(t, err, url)
		require.NotContains(t, err.Error(), "hunter")
	}
	for _, url := range []string{"postgres://u:hunter%2@host:port/db", "postgres://u:a@hunter2@host/db", "postgres://u:12/hunter2@host/db"} {
		if db, err := Postgres(t.Context(), url, ""); err == nil {
			require.Contains(t, db.Config().ConnConfig.Password, "hunter2", url)
		} else {
			require.NotContains(t, err.Error(), "hunter")
		}
	}
}
