# shellcheck shell=bash disable=SC2154,SC2086
# The unit confines the daemon, and what needs a privilege still works.

status_of() { awk -v field="$2:" '$1 == field { print $2 }' /proc/"$1"/task/*/status | sort -u; }

is_confined() {
	want "the keeper's capabilities" "$(status_of "$(keeper)" CapPrm)" 000000000028040f
	want "the worker's capabilities" "$(status_of "$(worker)" CapPrm)" 000000000008000e
	want "the worker's no-new-privileges" "$(status_of "$(worker)" NoNewPrivs)" 1
	want "the keeper's OOM adjustment" "$(cat "/proc/$(keeper)/oom_score_adj")" -1000
	want "the worker's OOM adjustment" "$(cat "/proc/$(worker)/oom_score_adj")" 0
}

watcher_hears() {
	echo $'k\tv' >>$log.kv
	grep -q MODIFY /run/events
}

is_replaced() { [ "$(jq .worker $mnt/.daemon)" != "$1" ]; }

check() {
	start_afresh
	echo 'FLAGS=--allow-other --listen 127.0.0.1:992' >/etc/default/topicfs
	start_service
	is_confined
	note "$(systemd-analyze security --threshold 59 topicfs | grep -o 'Overall exposure.*[0-9]')"
	systemd-analyze security --threshold 59 topicfs >/dev/null
	want "the cap on background requests" "$(cat "/sys/fs/fuse/connections/$(stat -c %Ld $mnt)/max_background")" 65535

	echo "another user's log, and inotify"
	chown alice $log
	as_alice "echo mine >> $log; chmod 600 $log"
	inotifywait --monitor $log >/run/events &
	await watcher_hears
	kill $!

	echo "a snapshot into another user's directory"
	install -d -o alice -m 700 /home/alice/.local
	topicfs snapshot $mnt /home/alice/.local/snapshot
	topicfs verify /home/alice/.local/snapshot

	echo "a reload under an open file"
	exec 3>>$log
	systemctl reload topicfs
	is_confined
	want "what .errors holds" "$(cat $mnt/.errors)" ""

	echo "the OOM killer"
	local victim
	victim=$(worker)
	echo 1000 >"/proc/$victim/oom_score_adj"
	echo f >/proc/sysrq-trigger
	await is_replaced "$victim"
	is_confined
	echo last >&3
	want "the last line" "$(tail -n 1 $log)" last
	want "the unit's restarts" "$(property topicfs NRestarts)" 0
}
