# shellcheck shell=bash disable=SC2154,SC2086
# systemctl reload applies an edit of FLAGS under an open file, or fails aloud.

reload_with() {
	echo "FLAGS=$1" >/etc/default/topicfs
	systemctl reload topicfs
}

listens() { (: </dev/tcp/127.0.0.1/9092) 2>/dev/null; }

check() {
	start_afresh
	start_service
	exec 3>>$log
	printf 'ha' >&3

	reload_with '--allow-other --set retention.ms=30d --listen 127.0.0.1:9092'
	grep -x retention.ms=2592000000 $mnt/t/config
	listens

	echo "a flag that cannot change"
	not reload_with '--allow-other --noexec'
	await journalctl --boot --unit topicfs --grep=--noexec
	listens

	echo "a flag that is left out"
	reload_with --allow-other
	not listens
	echo lf >&3
	want "the log" "$(cat $log)" half
	want "the unit's restarts" "$(property topicfs NRestarts)" 0
}
