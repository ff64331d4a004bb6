// Package identity names the running process for operators.
package identity

import (
	"cmp"
	"os"
	"strconv"
)

// Process is the pod's name, or else the host's with the process id.
func Process() string {
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("POD_NAME"), cmp.Or(host, "unknown")+"-"+strconv.Itoa(os.Getpid()))
}
