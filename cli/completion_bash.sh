# shellcheck shell=bash
# Completion of wks for bash. What wks answers is only ever data: compgen -W would expand it.
_wks() {
	local rest=${COMP_LINE:0:COMP_POINT} words=() starts=() answer=() files=() word i
	# bash cuts words at = and : too, so the pieces that touch are joined again.
	for ((i = 0; i <= COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then
			rest=${rest#"${rest%%[![:space:]]*}"}
			words+=("")
			starts+=("$i")
		fi
		((i < COMP_CWORD)) || word=$rest
		rest=${rest:${#word}}
		words[-1]+=${word//[\"\'\\]/}
	done
	mapfile -t answer < <(command "${words[0]/#\~\//$HOME/}" complete -- "${words[@]:1}" 2>/dev/null)

	# Only $2, the end of the word, is replaced.
	local kept=${words[-1]%"$2"}
	COMPREPLY=()
	for word in "${answer[@]:1}"; do
		word=${word%%$'\t'*}
		COMPREPLY+=("${word#"$kept"}")
	done
	case ${answer[0]-} in
	folders) compopt -o dirnames ;;
	files)
		compopt -o default
		((${#COMPREPLY[@]} == 0)) || mapfile -t files < <(compgen -f -- "$2")
		((${#files[@]} == 0)) || compopt -o filenames
		COMPREPLY+=("${files[@]}")
		;;
	command\ *)
		i=${starts[${answer[0]#* } + 1]}
		if declare -F _command_offset >/dev/null; then
			_command_offset "$i"
			return
		fi
		compopt -o default -o filenames
		((i < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$2")
		;;
	esac
	[[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != *: ]] || compopt -o nospace
}
complete -F _wks wks
