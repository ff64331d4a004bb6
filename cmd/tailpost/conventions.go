package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
)

// applyConventions makes a command and all its subcommands behave alike. Each flag gets an environment variable whose
// name starts with the prefix, such as TAILPOST_GROUP_DROP_YES.
func applyConventions(cmd *cli.Command, prefix string) {
	for _, flag := range cmd.Flags {
		configureFlag(flag, variableName(prefix, flag.Names()[0]))
	}
	// A comma may be part of a URL or a header.
	cmd.DisableSliceFlagSeparator = true
	// With a help subcommand, no argument could be "h" or "help".
	cmd.HideHelpCommand = len(cmd.Commands) == 0
	cmd.OnUsageError = explainUsageError
	if cmd.Action == nil {
		cmd.Action = suggestSubcommand
	} else {
		cmd.Action = refusingPaddedNames(cmd.Action)
	}

	for _, sub := range cmd.Commands {
		subPrefix := variableName(prefix, sub.Name) + "_"
		if sub.Name == "relay" {
			// This is the command that people deploy, so it gets the short names, such as TAILPOST_LISTEN.
			subPrefix = prefix
		}
		applyConventions(sub, subPrefix)
	}
}

func variableName(prefix, name string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func configureFlag(flag cli.Flag, variable string) {
	switch flag := flag.(type) {
	case *cli.StringFlag:
		flag.Sources = cli.EnvVars(variable)
		// Otherwise the last of two values would silently win.
		flag.OnlyOnce = true
	case *cli.StringSliceFlag:
		flag.Sources = cli.EnvVars(variable)
	case *cli.BoolFlag:
		flag.Sources = cli.EnvVars(variable)
	}
}

// repeatedFlag matches the library's error for a flag that is given twice, and captures the flag's name.
var repeatedFlag = regexp.MustCompile(`flag -+([\w-]+): can't duplicate`)

func explainUsageError(_ context.Context, cmd *cli.Command, err error, _ bool) error {
	// The library's own words would repeat the value, which may have a password.
	if match := repeatedFlag.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("--%s is given twice: give it once", match[1])
	}
	return fmt.Errorf("%w: see `%s --help`", err, cmd.FullName())
}

// suggestSubcommand is the action of a command that only has subcommands. It runs if none of them was named.
func suggestSubcommand(_ context.Context, cmd *cli.Command) error {
	word := cmd.Args().First()
	if word == "" {
		return cli.ShowSubcommandHelp(cmd)
	}
	return fmt.Errorf("%q is not a command; did you mean %q? See `%s --help`",
		render.Redact(word), cli.SuggestCommand(cmd.Commands, word), cmd.FullName())
}
