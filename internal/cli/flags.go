package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst moves a command's flags ahead of its arguments, since urfave/cli
// stops reading flags at the first argument. All that follows "--" is an argument.
func flagsFirst(app *cli.App, args []string) []string {
	if len(args) < 2 || app.Command(args[1]) == nil {
		return args
	}
	command := app.Command(args[1])
	flags := slices.Clone(args[:2])
	var operands []string
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		switch arg := rest[0]; {
		case arg == "--":
			return slices.Concat(flags, rest[:1], operands, rest[1:])
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			operands = append(operands, arg)
		case arg == "-h" || arg == "--help":
			return append(flags[:2], arg) // The rest is dropped, or urfave/cli would look for help on it.
		case !takesValue(command, strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case len(rest) == 1:
			return append(flags, arg) // The parser will report that its value is missing.
		default:
			rest = rest[1:]
			flags = append(flags, arg, rest[0])
		}
	}
	return slices.Concat(flags, []string{"--"}, operands)
}

func takesValue(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
		documented, ok := flag.(cli.DocGenerationFlag)
		return ok && documented.TakesValue() && slices.Contains(flag.Names(), name)
	})
}
