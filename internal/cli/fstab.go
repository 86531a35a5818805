package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/fs/device"
	"topicfs/internal/daemon"
)

// genericOptions are accepted and ignored. Some are for mount(8) and systemd themselves. The others change
// nothing here: the mount has no devices, links or access times, is always nodev and nosuid, and always
// checks modes.
var genericOptions = strings.Fields(`rw defaults auto noauto nofail _netdev comment
	user users nouser owner group dev nodev suid nosuid async
	atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime
	iversion noiversion nomand silent loud symfollow nosymfollow default_permissions`)

// isMountHelper recognises mount.fuse3's call: topicfs DATA MOUNTPOINT -o OPTIONS.
func isMountHelper(app *cli.App, args []string) bool {
	return len(args) == 5 && args[3] == "-o" && !strings.HasPrefix(args[1], "-") && app.Command(args[1]) == nil
}

// mountHelperArgs turns mount.fuse3's call into a mount command. Each of the command's
// flags is an option, with _ or - between its words.
func mountHelperArgs(args []string) ([]string, error) {
	command := mountCommand(nil)
	line := []string{args[0], command.Name, "--data=" + args[1]}
	inValue := false
	for option := range strings.SplitSeq(args[4], ",") {
		name, value, hasValue := strings.Cut(option, "=")
		flag := strings.ReplaceAll(name, "_", "-")
		switch option {
		case "ro":
			flag = "read-only"
		case "exec": // This undoes an earlier noexec, such as the one that "user" implies.
			flag = "noexec"
			value = "false"
			hasValue = true
		}
		switch {
		case name == "", slices.Contains(genericOptions, name), strings.HasPrefix(strings.ToLower(name), "x-"):
			inValue = false
		case slices.Contains([]string{"context", "fscontext", "defcontext", "rootcontext"}, name):
			return nil, usageError{fmt.Errorf("the mount option %s= is not supported; SELinux gives the files its label for FUSE, fusefs_t", name)}
		case slices.Contains(optionFlags(command), flag):
			inValue = takesValue(command, flag)
			if inValue && !hasValue {
				return nil, usageError{fmt.Errorf("the mount option %q needs a value, as in %s=VALUE", option, name)}
			}
			if hasValue {
				flag += "=" + strings.Trim(value, `"`)
			}
			line = append(line, "--"+flag)
		case inValue && !hasValue: // The comma was inside a value, as in set=cleanup.policy=compact,delete.
			line[len(line)-1] += "," + strings.TrimSuffix(option, `"`)
		default:
			known := strings.ReplaceAll(strings.Join(optionFlags(command), ", "), "-", "_")
			return nil, usageError{fmt.Errorf("%q is not a mount option (there are ro, %s); see `man topicfs`", option, known)}
		}
	}
	return append(line, "--", args[2]), nil
}

// optionFlags returns the flags that can be mount options. It leaves out --data, which is
// the source, and --foreground, under which mount(8) would never return.
func optionFlags(command *cli.Command) []string {
	var names []string
	for _, flag := range command.Flags {
		if name := flag.Names()[0]; name != "data" && name != "foreground" {
			names = append(names, name)
		}
	}
	return names
}

// unmountHelper is the name under which umount(8) looks for this program.
const unmountHelper = "umount.fuse.topicfs"

// runUnmountHelper takes umount's call: MOUNTPOINT [-flnrv] [-N NAMESPACE] [-t TYPE].
func runUnmountHelper(args []string) error {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") || slices.Contains(args, "-N") {
		return usageError{fmt.Errorf("%s takes MOUNTPOINT [-flnrv], from umount; for another namespace use umount -i", unmountHelper)}
	}
	mode := device.IfIdle
	if slices.Contains(args, "-l") {
		mode |= device.Lazily
	}
	if slices.Contains(args, "-f") {
		mode |= device.Aborting
	}
	ensurePath()
	return daemon.WhileAnswering(args[0], func() error {
		mountpoint, err := daemon.Resolve(args[0])
		if err != nil {
			return err
		}
		return daemon.UnmountAndWait(mountpoint, mode)
	})
}

// ensurePath lets the daemon find fusermount3 when it is started with no environment.
func ensurePath() {
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	}
}
