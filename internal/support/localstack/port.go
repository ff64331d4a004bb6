package localstack

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// claims holds a UDP socket on each port that has been given out, so that no other process's FreePort picks it while
// its server is down.
var claims = struct {
	sync.Mutex
	byPort map[int]net.PacketConn
}{byPort: map[int]net.PacketConn{}}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// CheckPort says why a server could not listen on the port, if it could not.
func CheckPort(port int) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", Loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// FreePort picks a port below those that the system gives to outgoing connections, so none can
// take it during a restart. The port 10,000 above, a Cluster node's second, is free too.
func FreePort() (int, error) {
	for range 1000 {
		port := 10_000 + rand.IntN(10_000) //nolint:gosec // no secret
		claim, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", Loopback(port))
		if err != nil {
			continue
		}
		claims.Lock()
		claims.byPort[port] = claim
		claims.Unlock()
		if CheckPort(port) == nil && CheckPort(port+10_000) == nil {
			return port, nil
		}
	}
	return 0, errors.New("no free port on 127.0.0.1")
}

// ReleasePort lets FreePort give the port out again.
func ReleasePort(port int) {
	claims.Lock()
	defer claims.Unlock()
	if claim, ok := claims.byPort[port]; ok {
		_ = claim.Close() // nothing was sent on it
		delete(claims.byPort, port)
	}
}
