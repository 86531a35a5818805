# shellcheck shell=bash disable=SC2154,SC2086
# A reboot loses no acknowledged line, of the service or of a user's mount, and the loggers come back.

daemon_log=/home/alice/.local/share/topicfs/topicfs.out
# Earlier checks leave errors in the journal on purpose, so only what follows this cursor counts.
cursor=/root/reboot.cursor

check() {
	start_afresh
	journalctl --sync
	journalctl --lines 1 --cursor-file $cursor >/dev/null
	start_service
	start_loggers
	as_alice 'topicfs mount ~/topics; mkdir -p ~/topics/t/0; echo flush.ms=1d > ~/topics/t/config; seq 1000 >> ~/topics/t/0/log'
	echo flush.ms=1d >$mnt/t/config
	seq 1000 >>$log
	journalctl --sync
}

after_reboot() {
	await is_active topicfs
	seq 1000 | cmp - $log
	loggers_work
	want "the errors in the user's daemon's log" "$(grep level=ERROR $daemon_log || true)" ""
	as_alice 'topicfs mount ~/topics; seq 1000 | cmp - ~/topics/t/0/log; topicfs unmount ~/topics'
	journalctl --boot -1 --cursor-file $cursor --unit topicfs --no-pager >/run/journal
	grep -q 'Stopped topicfs' /run/journal
	want "the errors in the journal" "$(grep -e level=ERROR -e Failed /run/journal || true)" ""
}
