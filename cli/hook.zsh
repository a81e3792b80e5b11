# KIND PROGRAM. Starting the log afresh now and then bounds it when nobody reads it.
__wks_report() {
	[[ -f $__wks_dir/log && -w $__wks_dir/log ]] || return 0
	if ((++__wks_count % 1024)); then
		builtin printf '%s\t%s\t%s\0' "$1" "$2" "$PWD" >>"$__wks_dir/log"
	else
		builtin printf '%s\t%s\t%s\0' "$1" "$2" "$PWD" >|"$__wks_dir/log"
	fi
} 2>/dev/null

# Sets __wks_name to the line's program. A word that names none may be a password, so it gives nothing.
__wks_find_name() {
	local line=${1[1,256]}
	local -a words
	words=(${(z)line})
	__wks_name=
	while [[ $words[1] == *=* && $words[1] != *\(* ]]; do builtin shift words; done
	[[ -n $words[1] && $words[1] != *[^[:alnum:]_.+/-]* ]] && builtin whence -- $words[1] >/dev/null || return 0
	__wks_name=${words[1]:t}
	case "$__wks_name $words[2]" in
	'wks r' | 'wks ru' | 'wks run') __wks_name=wks-run ;;
	'git commit') __wks_name=git-commit ;;
	'git push') __wks_name=git-push ;;
	esac
}

__wks_announce() {
	[[ -n $__wks_name ]] || return 0
	__wks_report t $__wks_name
	if [[ -z $__wks_woke && ! $__wks_dir/reader -ef $__wks_dir/log ]] &&
		[[ $__wks_name == wks-run || -e $__wks_dir/leads/$__wks_name ]]; then
		__wks_woke=1
		("$__wks_program" hook wake &!) </dev/null >/dev/null 2>&1
	fi
}

__wks_typed() {
	builtin emulate -L zsh
	local before=$__wks_name
	[[ $CONTEXT == start ]] || return 0
	__wks_find_name "$BUFFER"
	[[ $__wks_name == "$before" ]] || __wks_announce
	return 0
}

__wks_entered() {
	builtin emulate -L zsh
	__wks_find_name "${1:-$2}"
	__wks_running=$__wks_name
	__wks_announce
	return 0
}

__wks_prompt() {
	builtin emulate -L zsh
	[[ -z $__wks_running ]] || __wks_report d $__wks_running
	[[ $PWD == "$__wks_folder" ]] || __wks_report c ''
	__wks_folder=$PWD __wks_name= __wks_running= __wks_woke=
}

() {
	builtin emulate -L zsh
	[[ -o interactive ]] || return 0
	typeset -g __wks_count __wks_name __wks_running __wks_folder __wks_woke
	autoload -Uz add-zsh-hook add-zle-hook-widget
	add-zsh-hook preexec __wks_entered
	add-zsh-hook precmd __wks_prompt
	zmodload zsh/zle && add-zle-hook-widget line-pre-redraw __wks_typed
	return 0
}
