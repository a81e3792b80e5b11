#!/wks-docker/bin/busybox sh
# shellcheck shell=sh
# Stands in for runc, and gives each container, build step and exec the sandbox's authorities and mirrors.
# They are mounted under /dev, which leaves no trace in a layer. A mount over the image's own bundle would
# make its update-ca-certificates fail. Variables that the container sets itself are left as they are.
home=/wks-docker

# amend FILE FILTER
amend() {
	# shellcheck disable=SC2016
	text=$($home/bin/jq -c --slurpfile given $home/containers.json '
		def variables: (.env // []) as $own | ($own | map(split("=")[0])) as $names
			| .env = $own + ($given[0].env | map(select(split("=")[0] | IN($names[]) | not)));
		def mounts: if any(.mounts[]?; .destination == "/dev" and .type == "tmpfs")
			then .mounts += $given[0].mounts | .process |= variables else . end;
		'"$2" "$1") && printf '%s\n' "$text" >"$1"
}

before=
for word; do
	case $before in
	--bundle) amend "$word/config.json" mounts ;;
	--process) amend "$word" variables ;;
	esac
	before=$word
done
exec $home/libexec/runc "$@"
