package connect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// Files hold what a Redis URL lacks. All are optional, and all are read again for each connection, so
// that they can be replaced under a running program.
type Files struct {
	// CA, Cert and Key are PEM files for a rediss:// URL.
	CA, Cert, Key string
	Password      string
}

type (
	dialer      = func(ctx context.Context, network, address string) (net.Conn, error)
	credentials = func(context.Context) (user, password string, err error)
)

// hooks checks the files. Nil leaves a hook to go-redis.
func (f Files) hooks(base *tls.Config, seed, user string) (dial dialer, login credentials, err error) {
	if f.Password != "" {
		login = func(context.Context) (string, string, error) {
			password, err := Secret(f.Password)
			return user, password, err
		}
		if _, err := Secret(f.Password); err != nil {
			return nil, nil, err
		}
	}
	if base == nil && f.CA+f.Cert+f.Key != "" {
		return nil, nil, errors.New("certificate files were given, but the Redis URL has no TLS: start it with rediss")
	}
	if base == nil {
		return nil, login, nil
	}
	if _, err := f.config(base); err != nil {
		return nil, nil, err
	}
	seed, _, _ = net.SplitHostPort(seed)
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		// Some services announce their nodes by address, under one certificate for the name in the URL.
		host, _, _ := net.SplitHostPort(address)
		conn, err := f.dial(ctx, base, host, network, address)
		if _, misnamed := errors.AsType[x509.HostnameError](err); misnamed && host != seed {
			return f.dial(ctx, base, seed, network, address)
		}
		return conn, err
	}, login, nil
}

func (f Files) dial(ctx context.Context, base *tls.Config, name, network, address string) (net.Conn, error) {
	cfg, err := f.config(base)
	if err != nil {
		return nil, err
	}
	cfg.ServerName = name
	return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: 5 * time.Second}, Config: cfg}).DialContext(ctx, network, address)
}

func (f Files) config(base *tls.Config) (*tls.Config, error) {
	cfg := base.Clone()
	if f.CA != "" {
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, err
		}
		cfg.RootCAs = x509.NewCertPool()
		parsed := cfg.RootCAs.AppendCertsFromPEM(pem)
		if !parsed {
			return nil, fmt.Errorf("%s holds no certificate: give a PEM file", f.CA)
		}
	}
	if f.Cert != "" || f.Key != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("load the client's certificate and key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}
