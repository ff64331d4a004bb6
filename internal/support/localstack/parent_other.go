//go:build !linux

package localstack

import "syscall"

func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
