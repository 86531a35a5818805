package cli

import (
	"strings"
	"testing"
)

func TestMountOptionsBecomeFlags(t *testing.T) {
	for options, want := range map[string]string{
		"rw,dev,suid,nofail,_netdev,x-systemd.before=a.service": "",
		"ro,allow_other,read-uncommitted":                       "--read-only --allow-other --read-uncommitted ",
		"set=cleanup.policy=compact,delete,dev,set=flush.ms=":   "--set=cleanup.policy=compact,delete --set=flush.ms= ",
		`set="cleanup.policy=compact,delete",adopt`:             "--set=cleanup.policy=compact,delete --adopt ",
		"noexec,allow_other":                                    "--noexec --allow-other ",
		"noexec,exec":                                           "--noexec --noexec=false ",
		"check_interval=1m,log_format=json":                     "--check-interval=1m --log-format=json ",
	} {
		got, err := mountHelperArgs([]string{"topicfs", "d", "m", "-o", options})
		if want = "topicfs mount --data=d " + want + "-- m"; strings.Join(got, " ") != want {
			t.Errorf("%q became %q (%v), want %q", options, got, err, want)
		}
	}
	for _, options := range []string{"alow_other", "remount", "sync", "foreground", "data=x", "set", "set=a=b,uid=1", "set=a=b,dev,delete"} {
		if got, err := mountHelperArgs([]string{"topicfs", "d", "m", "-o", options}); err == nil {
			t.Errorf("%q became %q, want a refusal", options, got)
		}
	}
}
