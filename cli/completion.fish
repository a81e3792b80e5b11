# Completion of wks for fish.
function __wks_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l plain (string unescape -- "$typed")
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    command -q $program; or return
    set -l answer (command $program complete -- $words[2..] "$plain" 2>/dev/null)
    string join \n -- $answer[2..]
    switch "$answer[1]"
        case folders
            complete -C "__wks_any_file $typed" | string match -- '*/'
        case files
            complete -C "__wks_any_file $typed"
        case 'command *'
            set -l first (math (string split ' ' -- $answer[1])[2] + 2)
            complete -C (string join ' ' -- (string escape -- $words[$first..]) "$typed")
    end
end
complete -c wks -e
complete -c wks -f -k -a '(__wks_complete)'
