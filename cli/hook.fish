# Starting the log afresh now and then bounds it when nobody reads it.
function __wks_report -a kind program
    test -f $__wks_dir/log -a -w $__wks_dir/log; or return 0
    set -g __wks_count (math "($__wks_count + 1) % 1024")
    if test $__wks_count != 0
        printf '%s\t%s\t%s\0' $kind "$program" $PWD >>$__wks_dir/log
    else
        printf '%s\t%s\t%s\0' $kind "$program" $PWD >$__wks_dir/log
    end
end

# Reports the line's program. A word that names none may be a password, so it gives nothing.
function __wks_announce -a line
    set -g __wks_name
    set -l words (string match -r -- '^ *(?:\w+=[^\s"\'\\\\({]* +)*([\w.+/-]+)(?: +(\S*)|[\s;|&<>]|$)' "$line")
    set -q words[2]; and type -q -- $words[2]; or return 0
    set words[2] (string replace -r -- '.*/' '' $words[2])
    switch "$words[2] $words[3]"
        case 'wks ' 'wks r' 'wks ru' 'wks run'
            set __wks_name wks-run
        case 'git commit' 'git push'
            set __wks_name git-$words[3]
        case '*'
            set __wks_name $words[2]
    end
    __wks_report t $__wks_name
    if not set -q __wks_woke; and not test -f $__wks_dir/reader
        and test $__wks_name = wks-run -o -e $__wks_dir/leads/$__wks_name
        set -g __wks_woke
        command $__wks_program hook wake </dev/null >/dev/null 2>&1 &
        disown $last_pid 2>/dev/null
    end
end

function __wks_entered --on-event fish_preexec
    __wks_announce $argv[1]
end

function __wks_done --on-event fish_postexec
    set -q __wks_name[1]; and __wks_report d $__wks_name
    set -e -g __wks_woke
end

function __wks_prompt --on-event fish_prompt
    test "$PWD" = "$__wks_folder"; and return
    set -g __wks_folder $PWD
    __wks_report c
end

# fish has no event for a changed line. An abbreviation that declines to expand stands in for one.
function __wks_typed
    set -l line (commandline)
    __wks_announce $line[1]
    return 1
end

set -q __wks_count; or set -g __wks_count 0
if status is-interactive; and not string match -qr '^(2|3\.[0-5])\.' $version
    set -l leads $__wks_dir/leads/*
    set -l names wks (string escape --style=regex -- (path basename -- $leads ''))
    abbr --add __wks_program --regex (string join -n '|' -- $names) --function __wks_typed
    abbr --add __wks_verb --position anywhere --regex 'commit|push' --function __wks_typed
end
