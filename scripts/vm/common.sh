# shellcheck shell=bash disable=SC2034
# What the checks share. They run as root in the guest, and end at the first command that fails.
trap 'echo "${BASH_SOURCE[0]:-}:$LINENO failed: $BASH_COMMAND" >&2' ERR

mnt=/srv/topics
log=$mnt/t/0/log
manual=/usr/share/doc/topicfs

# note prints a line that the host shows even if the check passes.
note() { echo "note: $*"; }

# want takes what a value is, the value, and what it should be.
want() {
	if [ "$2" != "$3" ]; then
		printf '%s is %q, not %q\n' "$1" "$2" "$3" >&2
		return 1
	fi
}

# not is for a command that must fail. bash goes on whatever a command after ! returns.
not() { ! "$@"; }

# await repeats a command until it succeeds.
await() {
	local deadline=$((SECONDS + 90))
	until "$@"; do
		[ $SECONDS -lt $deadline ] || return 1
		sleep 0.3
	done
}

property() { systemctl show --value --property "$2" "$1"; }
is_active() { [ "$(property "$1" ActiveState)" = active ]; }
is_down() { [[ $(property "$1" ActiveState) =~ ^(inactive|failed)$ ]]; }
keeper() { property topicfs MainPID; }
worker() { pgrep --parent "$(keeper)" --full -- ' --worker '; }
no_daemon() { ! pgrep -x topicfs >/dev/null; }
as_alice() { runuser --login alice --command "set -e; $1"; }

# block prints the Nth shell block of a page, counted from a heading.
block() {
	awk -v heading="$2" -v wanted="$3" '
		$0 == heading { found = 1 }
		/^```$/ { printing = 0 }
		printing
		found && /^```sh$/ { printing = ++count == wanted }' "$manual/$1"
}

# start_afresh undoes what earlier checks did, and leaves the package new or last installed.
start_afresh() {
	local package=${1:-new}
	systemctl stop nginx rsyslog syslog.socket topicfs 2>/dev/null || true
	rm -f /etc/systemd/system/{syslog.service,multi-user.target.wants/{nginx,rsyslog,topicfs}.service}
	rm -rf /etc/systemd/system/{nginx.service.d,rsyslog.service.d,topicfs-loggers.target.wants} /etc/default/topicfs
	rm -rf /var/lib/topicfs /home/alice/.local
	if [ "$(dpkg-query --show --showformat '${Version} ${Status}' topicfs 2>&1)" != "1~$package install ok installed" ]; then
		dpkg --install "/share/$package.deb"
	fi
	systemctl daemon-reload
	systemctl reset-failed
}

start_service() {
	systemctl enable --no-reload --now topicfs
	mkdir -p $mnt/t/0
}

# start_loggers has nginx and rsyslog log to the mount, tied to it as the manual says.
start_loggers() {
	mkdir -p $mnt/access/0 $mnt/syslog/0
	echo "server { listen 127.0.0.1:80; access_log $mnt/access/0/log; return 200; }" >/etc/nginx/sites-enabled/default
	echo "user.* action(type=\"omfile\" file=\"$mnt/syslog/0/log\")" >/etc/rsyslog.d/topicfs.conf
	SYSTEMCTL_SKIP_SYSV=1 systemctl enable --no-reload nginx rsyslog
	for logger in nginx rsyslog; do
		block docs/service.md '## Services that log here' 1 | sed "s/nginx/$logger/g" | bash -e
	done
}

nginx_logs() { curl --silent --max-time 5 "http://127.0.0.1/$1" && grep -qs "GET /$1 " $mnt/access/0/log; }
rsyslog_logs() { logger "$1" && grep -qs "$1" $mnt/syslog/0/log; }

# loggers_work waits until a new word has come through each.
loggers_work() {
	local word=word$RANDOM$RANDOM
	await nginx_logs $word
	await rsyslog_logs $word
}
