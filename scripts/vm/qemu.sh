# shellcheck shell=bash disable=SC2154
# The host's side of the guest. The caller sets image, kernel, and work, whose share/ the guest sees as /share.

# Software emulation on a busy host is slow.
boot_patience=300
check_patience=900
qemu=

new_guest() {
	kill_guest
	cp --sparse=always "$image/disk" "$work/disk"
	boot_guest
}

boot_guest() {
	rm -f "$work"/agent.{in,out}
	mkfifo "$work"/agent.{in,out}
	exec {to_agent}<>"$work/agent.in" {from_agent}<>"$work/agent.out"
	nice qemu-system-x86_64 -accel tcg,thread=multi -smp 2 -m 1536 -nodefaults -nic none -display none \
		-kernel "$image/vmlinuz-$kernel."* -initrd "$image/initrd.img-$kernel."* \
		-append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.getty_auto=no' \
		-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
		-virtfs "local,path=$work/share,mount_tag=share,security_model=none,readonly=on" \
		-serial "file:$work/console" \
		-device virtio-serial -chardev "pipe,id=agent,path=$work/agent" -device virtserialport,chardev=agent,name=agent &
	qemu=$!
	await_agent
}

# await_agent sets greeting to the guest's versions.
await_agent() {
	# shellcheck disable=SC2034 # The caller prints it.
	read -r -t $boot_patience greeting <&"$from_agent" || give_up "the guest did not boot"
}

kill_guest() {
	if [ -n "$qemu" ]; then
		kill -KILL "$qemu" || true
		wait "$qemu" 2>/dev/null || true
		exec {to_agent}>&- {from_agent}>&-
		qemu=
	fi
}

reboot_guest() {
	echo --reboot >&"$to_agent"
	await_agent
}

# reset_guest cuts the power. The next boot finds what this one printed in /share/console.
reset_guest() {
	kill_guest
	cp "$work/console" "$work/share/console"
	boot_guest
}

# in_guest runs a function of a check, and returns its status.
in_guest() {
	local line
	echo "$1 $2" >&"$to_agent"
	while IFS= read -r -t $check_patience line <&"$from_agent"; do
		case $line in
		status\ *) return "${line#status }" ;;
		*) printf '%s\n' "${line#> }" ;;
		esac
	done
	give_up "the guest did not answer"
}

give_up() {
	echo "$1; its console ends with:" >&2
	tail -n 30 "$work/console" >&2
	return 1
}
