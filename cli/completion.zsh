#compdef wks
# Completion of wks for zsh.
_wks() {
	local -a answer whole open
	local line word about program=${(Q)words[1]} result=1
	answer=("${(@f)$(command ${program/#\~\//$HOME/} complete -- "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
	for line in "${(@)answer[2,-1]}"; do
		word=${line%%$'\t'*} about=${line#*$'\t'}
		line=${word//:/\\:}${about:+:${about//\\/\\\\}}
		if [[ $word == *: ]]; then open+=("$line"); else whole+=("$line"); fi
	done
	(($#whole)) && _describe -V wks whole && result=0
	(($#open)) && _describe -V sandbox open -S '' && result=0
	case $answer[1] in
	folders)
		compset -P 1 '--*='
		_files -/ && result=0
		;;
	files)
		compset -P 1 '--*='
		_files && result=0
		;;
	command\ *)
		local -i before=$((${answer[1]#* } + 1))
		shift $before words
		((CURRENT -= before))
		_normal && result=0
		;;
	esac
	return result
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _wks "$@"; else compdef _wks wks; fi
