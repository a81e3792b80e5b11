#!/wks-docker/bin/busybox sh
# shellcheck shell=sh
# Runs as root in the sandbox; its first argument names one of the functions do_*. The image may have no
# tools at all, so it uses only those of the Docker layer.
set -eu
home=/wks-docker
log=/var/log/dockerd.log
patience=600 # seconds
export PATH=$home/bin:$home/applets XTABLES_LIBDIR=$home/libraries/xtables DOCKER_CONFIG=/run/wks/docker

fail() {
	echo "$*" >&2
	exit 1
}

now() {
	cut -d. -f1 /proc/uptime
}

# SECONDS ARGUMENT...
compose() {
	limit=$1
	shift
	model=$home/resolved.json
	[ -e $model ] || model=$home/compose.json
	timeout "$limit" $home/libexec/docker-compose --ansi never -f $model -p "$project" "$@"
}

install_clients() {
	busybox mkdir -p $home/applets
	busybox --install -s $home/applets
	mkdir -p /usr/local/bin /usr/local/lib/docker/cli-plugins /var/log /var/lib/docker
	[ -e /var/run ] || ln -s /run /var/run
	ln -sf $home/libexec/docker-buildx $home/libexec/docker-compose /usr/local/lib/docker/cli-plugins/
	rm -f /usr/local/bin/docker /usr/local/bin/docker-compose
	for program in bin/docker libexec/docker-compose; do
		printf '#!%s sh\nunset LD_LIBRARY_PATH LD_PRELOAD\nexec %s "$@"\n' $home/bin/busybox $home/$program \
			>/usr/local/bin/${program#*/}
		chmod 755 /usr/local/bin/${program#*/}
	done
	touch $home/installed
}

# A module that is built in, or of no use, may fail; the rules below find out whether that matters.
load_modules() {
	(cd /run/wks && cpio -i <$home/modules.cpio 2>/dev/null)
	for module in /run/wks/modules/*.ko; do
		insmod "$module" 2>/dev/null || true
	done
	rm -r /run/wks/modules
}

# What a container sends along the default route is caught like the sandbox's own connections.
catch_containers() {
	echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
	nft -f - <<-END || fail "the kernel lacks nft_nat or nft_fib_ipv4; try without the setting \`kernel\`"
		table ip wks {
			chain containers {
				type nat hook prerouting priority -110
				fib daddr type local return
				fib daddr oif != "lo" return
				meta l4proto 6 dnat to 127.0.0.1:$1
				udp dport 53 dnat to 198.18.0.1
			}
		}
	END
}

prepare_machine() {
	load_modules
	catch_containers "$1"
	# Docker's overlays cannot lie on the root, which is one itself.
	mkdir -p /run/wks/disk/docker
	mount -o bind /run/wks/disk/docker /var/lib/docker
	mount --make-rshared /
	touch /run/wks/docker-prepared
}

write_container_files() {
	mkdir -p $home/trust /etc/ssl/certs /usr/local/share/ca-certificates/wks
	[ -e /usr/local/share/ca-certificates/wks/added.pem ] || touch /usr/local/share/ca-certificates/wks/added.pem
	echo 'Acquire::https::CaInfo "/dev/wks/certs/ca-certificates.crt";' >$home/trust/apt.conf
	echo 'ca_certificate = /dev/wks/certs/ca-certificates.crt' >$home/trust/wgetrc
}

answers() {
	[ -S /run/docker.sock ] && docker version >/dev/null 2>&1
}

containerd_listens() {
	[ -S /run/containerd/containerd.sock ]
}

# NAME TEST ARGUMENT...: starts a daemon, and waits until the test passes.
start_daemon() {
	name=$1 test=$2 deadline=$(($(now) + patience))
	shift 2
	(
		echo -500 >/proc/self/oom_score_adj
		PATH=$home/bin:/usr/local/bin:/usr/bin:/bin:$home/applets exec $home/bin/busybox setsid "$name" "$@"
	) </dev/null >>$log 2>&1 &
	echo $! >"/run/wks/$name.pid"
	until "$test"; do
		kill -0 $! 2>/dev/null || fail "$name ended: $(tail -n 6 $log)"
		[ "$(now)" -lt $deadline ] || fail "$name does not answer: $(tail -n 6 $log)"
		sleep 0.2
	done
}

stop_daemon() {
	read -r daemon <"/run/wks/$1.pid"
	deadline=$(($(now) + patience))
	kill "$daemon" 2>/dev/null || true
	while kill -0 "$daemon" 2>/dev/null; do
		[ "$(now)" -lt $deadline ] || fail "$1 does not end: $(tail -n 6 $log)"
		sleep 0.2
	done
}

# dockerd would start it too, but gives up after 15 seconds, which is too soon for a busy emulated VM.
start_containerd() {
	cat >$home/containerd.toml <<-END
		version = 2
		root = "/var/lib/docker/containerd"
		disabled_plugins = ["io.containerd.grpc.v1.cri"]
		[timeouts]
		"io.containerd.timeout.shim.cleanup" = "60s"
		"io.containerd.timeout.shim.load" = "60s"
		"io.containerd.timeout.shim.shutdown" = "60s"
		"io.containerd.timeout.task.state" = "60s"
	END
	start_daemon containerd containerd_listens --config $home/containerd.toml --log-level warn
}

# USER CATCH_PORT
do_start() {
	[ -e $home/installed ] || install_clients
	[ -e /run/wks/docker-prepared ] || prepare_machine "$2"
	write_container_files
	! answers || return 0
	rm -rf /run/docker.pid /run/docker.sock /run/containerd/containerd.sock $log
	start_containerd
	start_daemon dockerd answers --containerd /run/containerd/containerd.sock --group 0 --log-level warn
	chown "${1%%:*}" /run/docker.sock
}

# Starts the containers that were running at the last stop. Some have removed themselves.
do_resume() {
	[ ! -s $home/running ] || xargs docker start <$home/running >/dev/null 2>&1 || true
}

# PID PORT...: whether others can reach it on one of them. A database that is still making its files listens on
# loopback at most, and many images expose further ports that they never open.
listens() {
	tables=/proc/$1/net
	[ -d "$tables" ] || return 0
	shift
	for port; do
		if grep -Ehs "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$port") [0-9A-F:]+ 0A " "$tables/tcp" "$tables/tcp6" |
			grep -Eqv '^ *[0-9]+: ([0-9A-F]*7F|0{24}01000000):'; then
			return 0
		fi
	done
	return 1
}

# Those with no health check, so that none is stopped half-way through its first start.
await_listeners() {
	deadline=$(($(now) + patience / 5))
	jq -r '.[] | select(.State.Running and .State.Health == null)
		| [.Config.ExposedPorts // {} | keys[] | select(test("^[0-9]+(/tcp)?$")) | rtrimstr("/tcp")] as $ports
		| select($ports != []) | "\(.State.Pid) \($ports | join(" "))"' /run/wks/services.json |
		while read -r pid ports; do
			# shellcheck disable=SC2086
			until listens "$pid" $ports || [ "$(now)" -ge $deadline ]; do
				sleep 0.5
			done
		done
}

# [PROJECT]
do_stop() {
	project=${1-}
	[ -z "$project" ] || [ -e $home/running ] || await_listeners
	[ -z "$project" ] || compose $patience stop
	# An included env_file is gone by the next start, so its values move into the model.
	if [ -n "$project" ] && grep -q '"env_file"' $home/compose.json; then
		compose $patience config --format json >$home/compose.new
		mv $home/compose.new $home/resolved.json
	fi
	docker ps -q | tac >$home/running
	stop_daemon dockerd
	stop_daemon containerd
}

do_load() {
	docker load -q
}

# PROJECT
do_build() {
	project=$1
	compose $((24 * patience)) --progress plain build
}

service_ids() {
	docker ps -aq --filter "label=com.docker.compose.project=$project" \
		--filter label=com.docker.compose.oneoff=False
}

# A line for each container that is not ready: "failed" or "starting", its id, and the words for people.
# Failures come first, the latest at the top: others may still show how they ended at the last stop.
# One that has ended well is ready, though `docker compose up --wait` would call it a failure.
unready() {
	jq -r 'sort_by(.State.StartedAt) | reverse[] | .State as $s | (
		if $s.Status == "exited" and $s.ExitCode != 0 or $s.Status == "restarting" and .RestartCount > 7
			then ["failed", "ended with status \($s.ExitCode)"]
		elif $s.Status == "running" and $s.Health.Status == "unhealthy" then ["failed", "is unhealthy"]
		elif $s.Status == "exited" then empty
		elif $s.Status != "running" or $s.Health.Status == "starting" then ["starting", "did not get ready"]
		else empty end
	) as [$state, $words] | "\($state) \(.Id) the service \(.Config.Labels["com.docker.compose.service"]) \($words)"
	' /run/wks/services.json | sort -s -k1,1
}

# STATE ID WORDS...
fail_with_logs() {
	id=$2
	shift 2
	fail "$*; its last lines:
$(docker logs --tail 12 "$id" 2>&1 | tail -c 800)
$(jq -r --arg id "$id" '.[] | select(.Id == $id) | .State.Health.Log[-1].Output // empty
		| "its health check said: " + .[-300:]' /run/wks/services.json)"
}

# In place, since the services that share the sandbox's network have this very file mounted.
name_services() {
	lines=$(grep -v ' # compose$' /etc/hosts && echo "127.0.0.1 $1 # compose" && jq -r '
		. as $all | .[] | . as $own | (.HostConfig.NetworkMode | ltrimstr("container:")) as $mode
		| (first($all[] | select(.Id == $mode)) // .) as $holder | [$holder.NetworkSettings.Networks[]?] as $nets
		| (if $holder.HostConfig.NetworkMode == "host" then "127.0.0.1" else $nets[0].IPAddress // "" end) as $at
		| select($at != "")
		| [.Config.Labels["com.docker.compose.service"], .Name[1:], (.NetworkSettings.Networks[]? | .Aliases[]?, .DNSNames[]?)]
		| unique[] | select(test("\\A[A-Za-z0-9_.-]+\\z")) | "\($at) \(.) # compose"' /run/wks/services.json)
	printf '%s\n' "$lines" >/etc/hosts
}

# PROJECT WORKSPACE_SERVICE
do_up() {
	project=$1 deadline=$(($(now) + patience)) started=true
	said=$(compose $patience up -d --no-build --pull never 2>&1) || started=false
	ids=$(service_ids)
	while [ -n "$ids" ]; do
		# shellcheck disable=SC2086
		docker inspect $ids >/run/wks/services.json
		name_services "$2"
		worst=$(unready | head -n 1)
		set -f
		# shellcheck disable=SC2086
		case $worst in
		'') break ;;
		failed*) fail_with_logs $worst ;;
		*) [ "$(now)" -lt $deadline ] || fail_with_logs $worst ;;
		esac
		$started || break
		sleep 0.5
	done
	$started || fail "$(echo "$said" | tail -n 4)"
}

action=$1
shift
"do_$action" "$@"
