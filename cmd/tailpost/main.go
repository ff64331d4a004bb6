// Tailpost relays events from a Postgres outbox to Redis Streams, and lets operators look after them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
)

// version is set by the linker in a release build.
var version string

// errTrouble ends a command that has itself reported what is wrong.
var errTrouble = errors.New("trouble was found")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal kills
	switch err := root().Run(ctx, os.Args); {
	case errors.Is(err, errTrouble):
		os.Exit(1)
	case err != nil:
		fmt.Fprintln(os.Stderr, "tailpost:", render.Lines(withShortLines(err.Error())))
		os.Exit(2)
	}
}

// withShortLines cuts the middle out of a line that repeats a huge value. Its end says what to do.
func withShortLines(text string) string {
	const kept = 400
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		runes := []rune(line)
		if len(runes) > 5*kept {
			lines[i] = string(runes[:kept]) + " … " + string(runes[len(runes)-kept:])
		}
	}
	return strings.Join(lines, "\n")
}

func root() *cli.Command {
	cmd := &cli.Command{
		Name:  "tailpost",
		Usage: "relay events from a Postgres outbox to Redis Streams",
		Description: "Try `tailpost demo`. For your own servers, set TAILPOST_DATABASE_URL and TAILPOST_REDIS_URL,\n" +
			"then run `tailpost migrate up` and `tailpost relay`. When something is stuck, start with `tailpost status`.\n\n" +
			"Exit status: 0 all is well, 1 the command found trouble, 2 the command could not do its work.",
		Version:                         buildVersion(),
		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: func(cmd *cli.Command) { cmd.Hidden = false },
		Flags:                           globalFlags(),
		ExitErrHandler:                  func(context.Context, *cli.Command, error) {},
		Commands: []*cli.Command{
			migrateCommand(), relayCommand(), pushCommand(), demoCommand(),
			statusCommand(), traceCommand(), eventsCommand(), doctorCommand(), tailCommand(),
			streamCommand(), groupCommand(), dlqCommand(), parkedCommand(), emitCommand(), replayCommand(), eraseCommand(), sourceCommand(),
			{Name: "version", Usage: "print the version", Action: run(0, 0, func(_ context.Context, c *call) error {
				type build struct {
					Version string `json:"version"`
					Go      string `json:"go"`
				}
				return show(c, build{buildVersion(), runtime.Version()}, func(b build) { c.say("tailpost %s (%s)", b.Version, b.Go) })
			})},
		},
	}
	complete(cmd, "TAILPOST_")
	return cmd
}

var repeatedFlag = regexp.MustCompile(`flag -+([\w-]+): can't duplicate`)

// complete gives every flag a variable named after its command, and every command the same manners.
func complete(cmd *cli.Command, prefix string) {
	variable := func(name string) string { return prefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	for _, flag := range cmd.Flags {
		sources := cli.EnvVars(variable(flag.Names()[0]))
		switch f := flag.(type) {
		case *cli.StringFlag:
			f.Sources, f.OnlyOnce = sources, true
		case *cli.StringSliceFlag:
			f.Sources = sources
		case *cli.BoolFlag:
			f.Sources = sources
		}
	}
	cmd.DisableSliceFlagSeparator = true
	cmd.HideHelpCommand = len(cmd.Commands) == 0 // or an argument could not be "h" or "help"
	cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		// The parser's own words would repeat the value, which may have a password.
		if flag := repeatedFlag.FindStringSubmatch(err.Error()); flag != nil {
			return fmt.Errorf("--%s is given twice: give it once", flag[1])
		}
		return fmt.Errorf("%w: see `%s --help`", err, cmd.FullName())
	}
	if cmd.Action == nil {
		cmd.Action = func(_ context.Context, cmd *cli.Command) error {
			if word := cmd.Args().First(); word != "" {
				return fmt.Errorf("%q is not a command; did you mean %q? See `%s --help`",
					render.Redact(word), cli.SuggestCommand(cmd.Commands, word), cmd.FullName())
			}
			return cli.ShowSubcommandHelp(cmd)
		}
	} else {
		cmd.Action = checkingNames(cmd.Action)
	}
	for _, sub := range cmd.Commands {
		if sub.Name == "relay" { // the one that is deployed gets the short names
			complete(sub, prefix)
		} else {
			complete(sub, variable(sub.Name)+"_")
		}
	}
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
