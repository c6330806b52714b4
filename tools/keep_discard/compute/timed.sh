# Run the command $2 for at most $1 milliseconds, and then say on stderr how and when it ended.
# This runs where the command does, so time in a queue is not counted.
began=$(date +%s%3N)
timeout --kill-after=2 "$1e-3" bash -c -- "$2" </dev/null &
job=$!
wait "$job" 2>/dev/null
ending=$?
took=$(($(date +%s%3N) - began))
kill -KILL -- "-$job" 2>/dev/null
if [[ $ending =~ ^(124|137)$ && $took -ge $1 ]]; then
  ending=timeout
fi
printf '\n[the job ended: %s, after %s ms]\n' "$ending" "$took" >&2
[[ $ending == 0 ]] # After a failure, the sandbox says which grant may be missing.
