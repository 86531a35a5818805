# shellcheck shell=bash disable=SC2154,SC2086
# A stopped worker is replaced under nginx, and a stopped keeper trips the watchdog.

has_restarted() { [ "$(property topicfs NRestarts)" = 1 ]; }

check() {
	start_afresh
	start_service
	start_loggers
	loggers_work

	echo "the worker is stopped"
	local old_nginx stopped
	old_nginx=$(property nginx MainPID)
	kill -STOP "$(worker)"
	stopped=$SECONDS
	curl --silent http://127.0.0.1/stopped
	await grep -q 'GET /stopped ' $mnt/access/0/log
	note "a stopped worker was replaced in $((SECONDS - stopped)) s"
	[ $((SECONDS - stopped)) -le 20 ]
	want "nginx's process" "$(property nginx MainPID)" "$old_nginx"
	want "the restarts of the unit and the worker" "$(property topicfs NRestarts) $(jq .restarts $mnt/.daemon)" "0 1"

	echo "the keeper is stopped"
	kill -STOP "$(keeper)"
	await has_restarted
	loggers_work
	journalctl --boot --unit topicfs --grep 'Watchdog timeout'
}
