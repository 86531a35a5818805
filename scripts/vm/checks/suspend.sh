# shellcheck shell=bash disable=SC2154,SC2086
# The followers that limits.md names for a laptop let the machine suspend, and go on afterwards.

# The kernel freezes every process, and then wakes without having slept.
suspends() {
	echo freezer >/sys/power/pm_test
	echo 5000 >/sys/power/pm_freeze_timeout
	echo freeze >/sys/power/state
}

both_show() { grep -qx "$1" /run/tailed && grep -qx "$1" /run/consumed; }

check() {
	start_afresh
	start_service
	tail -f $log >/run/tailed &
	topicfs consume --follow --cursor laptop $mnt/t/0 >/run/consumed &
	echo before >>$log
	await both_show before
	await suspends # One try can fail, if a request happens to be under way.
	echo after >>$log
	await both_show after

	cat $log.follow >/run/streamed &
	await grep -qx after /run/streamed
	if ! suspends; then
		note "a waiting read of .follow keeps this kernel from suspending"
	fi
	want "the restarts of the unit and the worker" "$(property topicfs NRestarts) $(jq .restarts $mnt/.daemon)" "0 0"
	jobs -p | xargs kill
}
