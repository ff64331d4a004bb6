package main

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v3"
)

// version is set by the linker in a release build.
var version string

func versionCommand() *cli.Command {
	return &cli.Command{Name: "version", Usage: "print the version", Action: run(noArgs, showVersion)}
}

func showVersion(_ context.Context, c *call) error {
	type build struct {
		Version string `json:"version"`
		Go      string `json:"go"`
	}
	this := build{Version: buildVersion(), Go: runtime.Version()}
	return show(c, this, func() { c.say("tailpost %s (%s)", this.Version, this.Go) })
}

// buildVersion falls back on the module's version, which `go install` records.
func buildVersion() string {
	if version != "" {
		return version
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	return info.Main.Version
}
