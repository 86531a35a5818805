# shellcheck shell=bash disable=SC2154,SC2086
# busybox copies with sendfile, which each kernel serves in its own way. Copies of a growing log are right.

check() {
	start_afresh
	start_service
	echo 1 >>$log
	for ((line = 2; ; line++)); do echo $line; done >>$log &
	for _ in {1..20}; do
		busybox cat $log >/run/copy
		seq "$(wc -l </run/copy)" | cmp - /run/copy
		test -s /run/copy
	done
	kill $!
}
