# shellcheck shell=bash disable=SC2154,SC2086
# A purge leaves the records, and nothing else.

check() {
	start_afresh
	start_service
	start_loggers
	echo kept >>$log
	dpkg --purge topicfs
	no_daemon
	not findmnt $mnt
	want "what names topicfs in /etc/systemd" "$(find /etc/systemd -name '*topicfs*' -o -lname '*topicfs*')" ""
	want "the unit's state" "$(property topicfs LoadState)" not-found
	grep -q kept /var/lib/topicfs/t-0/*.log
}
