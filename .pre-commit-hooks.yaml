# For the pre-commit framework: see COMMITS in wks(1). A repo's own args, the command, replace these.
- id: wks
  name: check in a sandbox
  description: Runs the command in args in a wks sandbox, and brings its fixes back.
  entry: cli/hook_pre_commit.sh
  language: script
  args: [--no-command]
- id: wks-or-local
  name: check in a sandbox, or locally
  description: The same, but for someone without wks the command runs locally, with a notice.
  entry: cli/hook_pre_commit.sh --or-local
  language: script
  args: [--no-command]
  # pre-commit would hide the notice of a check that passes.
  verbose: true
