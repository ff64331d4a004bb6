package handler

import "runtime"

// GrowStack gives a new goroutine, at once, the stack that a query needs. Left to grow by doubling,
// deep inside the driver, it costs a twelfth of a consumer's time.
//
//go:noinline
func GrowStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}
