# shellcheck shell=bash disable=SC2154,SC2086
# An ordinary user follows the README's first screen, and then logs out.

daemon_log=/home/alice/.local/share/topicfs/topicfs.out

check() {
	start_afresh
	# The guest has no Go, and tail -f has to end.
	local script
	script=$({
		block README.md '# topicfs' 1
		block README.md '# topicfs' 2
	} | sed 's/^go run \./topicfs/; s/^tail -f log/timeout 5 & || test $? = 124/')
	want "the count of lines that say paid" "$(as_alice "$script" | grep -c paid)" 4
	as_alice 'topicfs reload ~/topics; topicfs unmount ~/topics'
	no_daemon

	# The stop races with the daemon's own unmount, so it is tried several times.
	for _ in {1..5}; do
		echo "the daemon lets go of its starter's lock"
		as_alice 'flock ~/lock topicfs mount ~/topics; flock --nonblock ~/lock true'

		echo "the login's scope is stopped"
		systemctl stop "$(grep -o 'session-.*scope' "/proc/$(pgrep --oldest -x topicfs)/cgroup")"
		want "the errors in the daemon's log" "$(grep -v level=INFO $daemon_log || true)" ""
		no_daemon
		not findmnt /home/alice/topics
	done
}
