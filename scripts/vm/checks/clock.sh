# shellcheck shell=bash disable=SC2154,SC2086
# A step of the clock past the retention deletes nothing, and appends go on after a step back.

check() {
	start_afresh
	echo 'FLAGS=--check-interval 1s' >/etc/default/topicfs
	start_service
	echo one >>$log
	echo roll >$mnt/t/0/ctl
	date --set '+30 days'
	echo clean >$mnt/t/0/ctl
	echo two >>$log
	systemctl reload topicfs
	echo clean >$mnt/t/0/ctl
	date --set '-30 days'
	echo three >>$log
	want "the log" "$(cat $log)" $'one\ntwo\nthree'
	want "the restarts of the unit and the worker" "$(property topicfs NRestarts) $(jq .restarts $mnt/.daemon)" "0 0"
}
