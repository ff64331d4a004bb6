package connect

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Redis opens a client. It connects on first use. The URLs are go-redis's, with a scheme that
// says what is at the other end, and any number of hosts:
//
//	redis://user:password@host:6379/0
//	redis+cluster://user:password@host1:6379,host2:6379
//	redis+sentinel://host1:26379,host2:26379/0?master_name=main&password=secret
func Redis(address string, files Files) (redis.UniversalClient, error) {
	address, topology, err := normalize(address)
	if err != nil {
		return nil, err
	}
	switch topology {
	case "cluster":
		opts, err := redis.ParseClusterURL(address)
		if err != nil {
			return nil, refuse(address, err)
		}
		opts.ContextTimeoutEnabled = true
		opts.Dialer, opts.CredentialsProviderContext, err = files.hooks(opts.TLSConfig, opts.Addrs[0], opts.Username)
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(opts), nil
	case "sentinel":
		opts, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, refuse(address, err)
		}
		if opts.MasterName == "" {
			return nil, errors.New("a Sentinel URL needs the master's name: add ?master_name=NAME")
		}
		opts.ContextTimeoutEnabled = true
		opts.Dialer, opts.CredentialsProviderContext, err = files.hooks(opts.TLSConfig, opts.SentinelAddrs[0], opts.Username)
		if err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(opts), nil
	default:
		opts, err := redis.ParseURL(address)
		if err != nil {
			return nil, refuse(address, err)
		}
		opts.ContextTimeoutEnabled = true
		opts.Dialer, opts.CredentialsProviderContext, err = files.hooks(opts.TLSConfig, opts.Addr, opts.Username)
		if err != nil {
			return nil, err
		}
		return redis.NewClient(opts), nil
	}
}

var errRedisURL = errors.New("not a Redis URL: write it like redis://:password@host:6379/0, " +
	"with rediss:// for TLS, and redis+cluster:// or redis+sentinel:// for several hosts" + escapeHint)

// normalize rewrites a URL to the form that go-redis parses.
func normalize(address string) (normal, topology string, err error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(address), "://")
	if !ok {
		scheme, rest = "redis", scheme
	}
	scheme, topology, _ = strings.Cut(strings.Replace(strings.ToLower(scheme), "valkey", "redis", 1), "+")

	end := strings.IndexAny(rest+"/", "/?")
	start := strings.LastIndex(rest[:end], "@") + 1
	hosts := strings.Split(rest[start:end], ",")
	u, err := url.Parse(scheme + "://" + rest[:start] + hosts[0] + rest[end:])
	if err != nil || hasSpilledPassword(u) {
		return "", "", errRedisURL
	}
	// In a password, a plus would become a space.
	query, err := url.ParseQuery(strings.ReplaceAll(u.RawQuery, "+", "%2B"))
	if err != nil {
		return "", "", errRedisURL
	}
	for _, host := range hosts[1:] {
		query.Add("addr", host)
	}
	if query.Has("master_name") {
		topology = "sentinel"
	}
	if topology != "cluster" && topology != "sentinel" && (topology != "" || query.Has("addr")) {
		return "", "", errRedisURL
	}
	u.RawQuery = query.Encode()
	return u.String(), topology, nil
}

// hasSpilledPassword reports whether an unescaped password has ended the host early, which leaves its @ further on.
func hasSpilledPassword(u *url.URL) bool {
	if strings.Contains(u.Path+u.Fragment, "@") {
		return true
	}
	return u.User == nil && strings.Contains(u.RawQuery, "@") && !u.Query().Has("password")
}

// refuse names no option that could be the end of a password.
func refuse(address string, err error) error {
	if _, option, ok := strings.Cut(err.Error(), "unexpected option: "); ok && !strings.Contains(address, "password=") {
		return fmt.Errorf("the Redis URL has an unknown option: remove %q", option)
	}
	return errRedisURL
}
