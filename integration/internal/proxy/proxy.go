// Package proxy puts the faults of a network between a client and a real server.
package proxy

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// State is what the network does.
type State int

// The states of the network.
const (
	Working State = iota
	// Cut closes every connection, old and new.
	Cut
	// Silent swallows everything. A connection that has been silent stays so.
	Silent
)

// A Proxy forwards TCP connections from a port on loopback.
type Proxy struct {
	listener net.Listener
	accepted atomic.Int64
	lost     atomic.Int64
	broken   atomic.Int64
	// rate, unless zero, is in bytes a second for each connection and direction.
	rate atomic.Int64

	mu     sync.Mutex
	target string
	state  State
	links  map[*link]bool
	// The next toLose requests that contain lose get no reply.
	lose   []byte
	toLose int
}

type link struct {
	client, server net.Conn
	silent, doomed atomic.Bool
	// hasSwallowed means that it has been counted as broken.
	hasSwallowed atomic.Bool
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// Start forwards to target until Close.
func Start(ctx context.Context, target string) (*Proxy, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]bool{}}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.accepted.Add(1)
			go p.serve(ctx, client)
		}
	}()
	return p, nil
}

// Addr is the host and port for clients.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Accepted counts connections.
func (p *Proxy) Accepted() int { return int(p.accepted.Load()) }

// Lost counts the replies that LoseReplies has lost.
func (p *Proxy) Lost() int { return int(p.lost.Load()) }

// Broken counts the connections that Cut has closed, and those of which Silent has swallowed something.
func (p *Proxy) Broken() int { return int(p.broken.Load()) }

// Throttle limits each connection to so many bits a second.
func (p *Proxy) Throttle(bits int64) { p.rate.Store(bits / 8) }

// Redirect sends new connections to another server, and leaves those that are open as they are.
func (p *Proxy) Redirect(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Set(Cut)
}

// Set changes the state of the network.
func (p *Proxy) Set(state State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	for l := range p.links {
		p.apply(l)
	}
}

func (p *Proxy) apply(l *link) {
	switch p.state {
	case Cut:
		p.broken.Add(1)
		l.close()
	case Silent:
		l.silent.Store(true)
	case Working:
	}
}

// LoseReplies lets the server run the next n requests that contain text, and closes the
// connection in place of each reply.
func (p *Proxy) LoseReplies(text string, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lose, p.toLose = []byte(text), n
}

func (p *Proxy) dooms(request []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.toLose == 0 || !bytes.Contains(request, p.lose) {
		return false
	}
	p.toLose--
	return true
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = true
	p.apply(l)
	p.mu.Unlock()

	go func() {
		_, _ = io.Copy(writer(func(reply []byte) (int, error) {
			if l.doomed.Load() {
				p.lost.Add(1)
				return 0, net.ErrClosed
			}
			return p.forward(l, client, reply)
		}), server)
		if !l.silent.Load() {
			l.close()
		}
	}()
	_, _ = io.Copy(writer(func(request []byte) (int, error) {
		if !l.doomed.Load() && p.dooms(request) {
			l.doomed.Store(true)
		}
		return p.forward(l, server, request)
	}), client)

	l.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func (p *Proxy) forward(l *link, to net.Conn, data []byte) (int, error) {
	if rate := p.rate.Load(); rate > 0 {
		time.Sleep(time.Duration(int64(len(data)) * int64(time.Second) / rate))
	}
	if l.silent.Load() {
		hadSwallowed := l.hasSwallowed.Swap(true)
		if !hadSwallowed {
			p.broken.Add(1)
		}
		return len(data), nil
	}
	return to.Write(data)
}

type writer func([]byte) (int, error)

func (w writer) Write(data []byte) (int, error) { return w(data) }
