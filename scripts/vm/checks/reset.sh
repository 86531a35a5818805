# shellcheck shell=bash disable=SC2154,SC2086
# A power cut under a writer loses no line that was synced. The writer tells the host of each, on the console.

has_lines() { [ "$(cat $mnt/t/0/end)" -ge "$1" ]; }

check() {
	start_afresh
	start_service
	sync
	for ((line = 1; ; line++)); do
		echo $line >>$log
		sync $log
		echo "synced $line." >/dev/ttyS0
	done &
	await has_lines 100
}

after_reset() {
	await is_active topicfs
	local synced stored
	synced=$(grep -aoP 'synced \K\d+(?=\.)' /share/console | tail -n 1)
	stored=$(wc -l <$log)
	note "$synced lines were synced, and $stored are stored"
	[ "$stored" -ge "$synced" ]
	seq "$stored" | cmp - $log
	systemctl stop topicfs
	topicfs verify /var/lib/topicfs
}
