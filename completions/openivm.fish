# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_openivm_global_optspecs
    string join \n c= f= keep-going db= format= color= q/quiet readonly unsigned wait= init= cmd= job-runner= h/help V/version
end

function __fish_openivm_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_openivm_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_openivm_using_subcommand
    set -l cmd (__fish_openivm_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c openivm -n "__fish_openivm_needs_command" -s c -d 'Run these statements in place of the prompt' -r
complete -c openivm -n "__fish_openivm_needs_command" -s f -d 'Run this script in place of the prompt' -r -F
complete -c openivm -n "__fish_openivm_needs_command" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_needs_command" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_needs_command" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_needs_command" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_needs_command" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_needs_command" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_needs_command" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_needs_command" -l keep-going -d 'Go on after an error, and fail at the end'
complete -c openivm -n "__fish_openivm_needs_command" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_needs_command" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_needs_command" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_needs_command" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_needs_command" -s V -l version -d 'Print version'
complete -c openivm -n "__fish_openivm_needs_command" -a "shell" -d 'Open the interactive shell; with piped input, run that'
complete -c openivm -n "__fish_openivm_needs_command" -a "run" -d 'Run scripts, and stop at the first error'
complete -c openivm -n "__fish_openivm_needs_command" -a "explain-view" -d 'Show how views are maintained: their stages, rules, keys and state'
complete -c openivm -n "__fish_openivm_needs_command" -a "refresh" -d 'Refresh views, in dependency order'
complete -c openivm -n "__fish_openivm_needs_command" -a "status" -d 'Show each view\'s type, freshness, pending changes and size'
complete -c openivm -n "__fish_openivm_needs_command" -a "verify" -d 'Compare views with their queries; pending changes are no fault'
complete -c openivm -n "__fish_openivm_needs_command" -a "watch" -d 'Run the schedules and triggers, and hold the file only while there is work'
complete -c openivm -n "__fish_openivm_needs_command" -a "changes" -d 'Print a view\'s change feed, as JSON Lines'
complete -c openivm -n "__fish_openivm_needs_command" -a "serve" -d 'Hold the file, keep its views fresh, and serve it over PostgreSQL\'s protocol'
complete -c openivm -n "__fish_openivm_needs_command" -a "graph" -d 'Show which views read which sources: as a tree, as Mermaid, or with --format as JSON'
complete -c openivm -n "__fish_openivm_needs_command" -a "compile" -d 'Print standalone SQL that sets up, loads and refreshes a view; with --format, as rows'
complete -c openivm -n "__fish_openivm_needs_command" -a "move-registry" -d 'Move the definitions, schedules, hooks and history to another schema, file or PostgreSQL server'
complete -c openivm -n "__fish_openivm_needs_command" -a "dump" -d 'Print a script that recreates the tables, views, schedules, hooks, triggers and stored settings, without rows'
complete -c openivm -n "__fish_openivm_needs_command" -a "backup" -d 'Make a consistent copy of the database, whose views go on refreshing incrementally'
complete -c openivm -n "__fish_openivm_needs_command" -a "eject" -d 'Refresh views one last time, and turn them into plain tables'
complete -c openivm -n "__fish_openivm_needs_command" -a "completions" -d 'Print a completion script'
complete -c openivm -n "__fish_openivm_needs_command" -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c openivm -n "__fish_openivm_using_subcommand shell" -s c -d 'Run these statements in place of the prompt' -r
complete -c openivm -n "__fish_openivm_using_subcommand shell" -s f -d 'Run this script in place of the prompt' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l keep-going -d 'Go on after an error, and fail at the end'
complete -c openivm -n "__fish_openivm_using_subcommand shell" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand shell" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand shell" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand run" -s c -d 'Run these statements, after any scripts' -r
complete -c openivm -n "__fish_openivm_using_subcommand run" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand run" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand run" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand run" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand run" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand run" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand run" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand run" -l keep-going -d 'Go on after an error, and fail at the end'
complete -c openivm -n "__fish_openivm_using_subcommand run" -l apply -d 'Make tables, views, triggers and hooks match their definitions, in the order of their dependencies'
complete -c openivm -n "__fish_openivm_using_subcommand run" -l dry-run -d 'Print what would change, and change nothing'
complete -c openivm -n "__fish_openivm_using_subcommand run" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand run" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand run" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand run" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l query -d 'Explain the view that this query would be' -r
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l sql -d 'Add the SQL of a refresh'
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand explain-view" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l mode -d 'Work from the changes, recompute, or choose by cost [default: auto]' -r -f -a "auto\t''
incremental\t''
full\t''"
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l cascade -d 'Which other views to take along; both, if no value is given [default: downstream]' -r -f -a "off\t''
downstream\t''
upstream\t''
both\t''"
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l all -d 'Refresh every view'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l diff -d 'Show the rows that change'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l dry-run -d 'Report what would change, and change nothing'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l profile -d 'Refresh one view at a time, show each step with its time and rows, and say what to do about the slowest'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand refresh" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand status" -l max-lag -d 'With --check, also accept the views that are behind by less than this, such as 15m or 1day' -r
complete -c openivm -n "__fish_openivm_using_subcommand status" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand status" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand status" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand status" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand status" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand status" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand status" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand status" -l check -d 'Fail unless all are fresh'
complete -c openivm -n "__fish_openivm_using_subcommand status" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand status" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand status" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand status" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l repair -d 'Rebuild the views that differ'
complete -c openivm -n "__fish_openivm_using_subcommand verify" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand verify" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand verify" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l once -d 'Run what is due now, and end'
complete -c openivm -n "__fish_openivm_using_subcommand watch" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand watch" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand watch" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l consumer -d 'Print only what this consumer has not had, and remember that it has' -r
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l snapshot -d 'Print the view\'s present rows as inserts, in place of earlier changes'
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l follow -d 'Go on printing changes as refreshes make them, and hold the file only while reading them'
complete -c openivm -n "__fish_openivm_using_subcommand changes" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand changes" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand changes" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l listen -d 'The address and port; any address but loopback needs TLS' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l tls-cert -d 'The server\'s certificate chain, as PEM' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l tls-key -d 'The certificate\'s private key, as PEM' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l allow-path -d 'A folder whose files clients and views may read and write' -r -f -a "(__fish_complete_directories)"
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l metrics -d 'Serve /metrics for Prometheus, and /health; a port alone is one on loopback' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l max-connections -d 'How many clients may be connected at once' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l statement-timeout -d 'How long a statement may run; 0 is no limit' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l idle-timeout -d 'How long a client may sit in a transaction, or leave its rows unread; 0 is no limit' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand serve" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand serve" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand serve" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l mermaid -d 'Print a Mermaid flowchart'
complete -c openivm -n "__fish_openivm_using_subcommand graph" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand graph" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand graph" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l target -d 'The engine that will run it' -r -f -a "duckdb\t''
spark\t''"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l changes -d 'Where changes come from: signed tables, or Delta Lake\'s change feed' -r -f -a "delta-table\t''
cdf\t''"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l table-format -d 'The format of the state on Spark [default: parquet; with cdf, delta]' -r -f -a "parquet\t''
delta\t''"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l part -d 'Print only this part' -r -f -a "setup\t''
load\t''
refresh\t''"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand compile" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand compile" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand compile" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l schema -d 'The schema there' -r
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l lost -d 'Do without the old registry, and what only that holds'
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand move-registry" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand dump" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand dump" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand dump" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand backup" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand backup" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand backup" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l dry-run -d 'List what would go, and change nothing'
complete -c openivm -n "__fish_openivm_using_subcommand eject" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand eject" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand eject" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l db -d 'The database file' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l format -d 'The format of results and reports' -r -f -a "box\t''
csv\t''
tsv\t''
json\t''
jsonl\t''
markdown\t''
line\t''"
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l wait -d 'How long to wait for a locked file, such as 30s or 2m' -r
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l init -d 'A script to run first, for instance to attach databases' -r -F
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l cmd -d 'A statement or dot command to run first' -r
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l job-runner -d 'The command that gets, on its standard input, each trigger\'s job that is not SQL' -r -f -a "(__fish_complete_command)"
complete -c openivm -n "__fish_openivm_using_subcommand completions" -s q -l quiet -d 'Print no plans, diffs or notices'
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l readonly -d 'Open the database for reading only'
complete -c openivm -n "__fish_openivm_using_subcommand completions" -l unsigned -d 'Allow extensions that DuckDB has not signed, such as one that you built'
complete -c openivm -n "__fish_openivm_using_subcommand completions" -s h -l help -d 'Print help'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "shell" -d 'Open the interactive shell; with piped input, run that'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "run" -d 'Run scripts, and stop at the first error'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "explain-view" -d 'Show how views are maintained: their stages, rules, keys and state'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "refresh" -d 'Refresh views, in dependency order'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "status" -d 'Show each view\'s type, freshness, pending changes and size'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "verify" -d 'Compare views with their queries; pending changes are no fault'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "watch" -d 'Run the schedules and triggers, and hold the file only while there is work'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "changes" -d 'Print a view\'s change feed, as JSON Lines'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "serve" -d 'Hold the file, keep its views fresh, and serve it over PostgreSQL\'s protocol'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "graph" -d 'Show which views read which sources: as a tree, as Mermaid, or with --format as JSON'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "compile" -d 'Print standalone SQL that sets up, loads and refreshes a view; with --format, as rows'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "move-registry" -d 'Move the definitions, schedules, hooks and history to another schema, file or PostgreSQL server'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "dump" -d 'Print a script that recreates the tables, views, schedules, hooks, triggers and stored settings, without rows'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "backup" -d 'Make a consistent copy of the database, whose views go on refreshing incrementally'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "eject" -d 'Refresh views one last time, and turn them into plain tables'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "completions" -d 'Print a completion script'
complete -c openivm -n "__fish_openivm_using_subcommand help; and not __fish_seen_subcommand_from shell run explain-view refresh status verify watch changes serve graph compile move-registry dump backup eject completions help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
