# shellcheck shell=bash disable=SC2154,SC2086
# nginx and rsyslog stop with the mount and come back with it, however it went.

both_are_down() { is_down nginx && is_down rsyslog; }
keeps_failing() { [ "$(property topicfs NRestarts)" -ge 6 ]; }

check() {
	start_afresh
	start_service
	start_loggers
	loggers_work
	# Each line makes syslog.socket start rsyslog.
	systemd-run --unit chatter sh -c 'while sleep 0.2; do logger chatter; done'

	echo "a kill of the keeper"
	kill -KILL "$(keeper)"
	loggers_work

	echo "a restart"
	systemctl restart topicfs
	loggers_work

	echo "a stop"
	systemctl stop topicfs
	not systemctl start nginx
	not systemctl start rsyslog
	both_are_down
	is_down topicfs
	want "what lies under the mount" "$(ls -A $mnt)" ""

	echo "failed starts"
	touch $mnt/obstacle
	not systemctl start topicfs
	await keeps_failing
	both_are_down
	rm $mnt/obstacle
	loggers_work

	echo "an unmount"
	topicfs unmount --force $mnt
	await both_are_down
	await is_down topicfs
	systemctl start topicfs
	loggers_work
	systemctl stop chatter
}
