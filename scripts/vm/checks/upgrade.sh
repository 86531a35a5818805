# shellcheck shell=bash disable=SC2154,SC2086
# The package is installed over the last release's, under an open file, and then over itself.

check() {
	start_afresh last
	start_service
	exec 3>>$log
	echo one >&3
	local old_keeper
	old_keeper=$(keeper)
	dpkg --install /share/new.deb |& tee /run/installed
	echo two >&3
	want "the keeper" "$(keeper)" "$old_keeper"

	# A reload from release 2 is refused.
	grep -q 'still runs the old program' /run/installed
	exec 3>&-
	systemctl restart topicfs
	want "the version" "$(jq -r .version $mnt/.daemon)" 1~new

	exec 3>>$log
	printf 'thr' >&3
	local old_worker
	old_worker=$(worker)
	dpkg --install /share/new.deb
	echo ee >&3
	not test "$(worker)" = "$old_worker"
	want "the log" "$(cat $log)" $'one\ntwo\nthree'
}
