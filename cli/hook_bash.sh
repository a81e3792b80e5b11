# shellcheck shell=bash disable=SC2154,SC2016 # wks sets __wks_dir and __wks_program; key bindings expand later

# KIND PROGRAM. Starting the log afresh now and then bounds it when nobody reads it.
__wks_report() {
	[[ -f $__wks_dir/log && -w $__wks_dir/log ]] || return 0
	if ((++__wks_count % 1024)); then
		builtin printf '%s\t%s\t%s\0' "$1" "$2" "${PWD-}" >>"$__wks_dir/log"
	else
		builtin printf '%s\t%s\t%s\0' "$1" "$2" "${PWD-}" >|"$__wks_dir/log"
	fi
} 2>/dev/null

# Sets __wks_name to the line's program. A word that names none may be a password, so it gives nothing.
__wks_find_name() {
	local rest=${1:0:256} word
	__wks_name=
	while :; do
		rest=${rest#"${rest%%[! ]*}"}
		word=${rest%%[[:space:];|&<>]*}
		rest=${rest:${#word}}
		[[ $word == *=* && $word != *[\"\'\\\`\(\{]* ]] || break
	done
	[[ $word && $word != *[![:alnum:]_.+/-]* ]] && builtin type -t -- "$word" >/dev/null 2>&1 || return 0
	__wks_name=${word##*/}
	rest=${rest#"${rest%%[! ]*}"}
	case "$__wks_name ${rest%% *}" in
	'wks ' | 'wks r' | 'wks ru' | 'wks run') __wks_name=wks-run ;;
	'git commit') __wks_name=git-commit ;;
	'git push') __wks_name=git-push ;;
	esac
}

# KEY LAST_ARGUMENT. Passing $_ as the last argument keeps its value.
__wks_key() {
	local before=$__wks_name
	[[ $__wks_state == editing ]] || return 0
	__wks_find_name "${READLINE_LINE-}"
	[[ $1 == space ]] || __wks_state=entered
	[[ $__wks_name && ($1 == enter || $__wks_name != "$before") ]] || return 0
	__wks_report t "$__wks_name"
	if [[ ! $__wks_woke && ! $__wks_dir/reader -ef $__wks_dir/log ]] &&
		[[ $__wks_name == wks-run || -e $__wks_dir/leads/$__wks_name ]]; then
		__wks_woke=1
		("$__wks_program" hook wake &) </dev/null >/dev/null 2>&1
	fi
}

__wks_prompt() {
	local status=$?
	[[ $__wks_state != entered || ! $__wks_name ]] || __wks_report d "$__wks_name"
	[[ ${PWD-} == "$__wks_folder" ]] || __wks_report c ''
	__wks_folder=${PWD-} __wks_name='' __wks_woke='' __wks_state=editing
	return "$status"
}

# Readline has no hook for a changed line, so Space and Enter become macros of two made-up keys: one reports,
# and one does what the key did. A key that is a macro or a shell command already is left alone.
__wks_bind() {
	local map=$1 keys=$'\n'$2
	builtin bind -m "$map" -x '"\e[9870z": __wks_key space "$_" || : "$_"'
	builtin bind -m "$map" -x '"\e[9871z": __wks_key enter "$_" || : "$_"'
	[[ $map == vi-command ]] || __wks_wrap ' ' '\e[9872 ' '\e[9872 \e[9870z'
	__wks_wrap '\C-m' '\e[9873z' '\e[9871z\e[9873z'
	__wks_wrap '\C-j' '\e[9874z' '\e[9871z\e[9874z'
}

# KEY STAND_IN MACRO
__wks_wrap() {
	local action
	for action in self-insert magic-space accept-line; do
		[[ $keys$'\n' == *$'\n'"\"$1\": $action"$'\n'* ]] || continue
		builtin bind -m "$map" "\"$2\": $action"
		builtin bind -m "$map" "\"$1\": \"$3\""
	done
}

if [[ $- == *i* ]]; then
	: "${__wks_count=0}" "${__wks_name=}" "${__wks_state=}" "${__wks_folder=}" "${__wks_woke=}"
	# It comes first and hands $? on. An exported PROMPT_COMMAND may reach a shell without the function.
	if [[ ${PROMPT_COMMAND[*]-} != *__wks_prompt* ]]; then
		PROMPT_COMMAND='${__wks_count+__wks_prompt} && :'${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}
	fi
	if [[ -o emacs || -o vi ]] && [[ ${TERM:-dumb} != dumb ]] &&
		((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)); then
		for __wks_map in emacs vi-insert vi-command; do
			__wks_bind "$__wks_map" "$(builtin bind -m "$__wks_map" -p)" || :
		done
	fi
fi
