# This runs in a job's own shell, before its command. It has each Python start with hook.py, and
# says on stderr what that noted, even if the command sends its own output elsewhere.
HARNESS_HOOK=$(mktemp -d) && mkdir "$HARNESS_HOOK/tmp" || exit
printf '%s' "$HARNESS_HOOK_PY" >"$HARNESS_HOOK/sitecustomize.py"
unset HARNESS_HOOK_PY HARNESS_HOOK_SH
export HARNESS_HOOK TMPDIR="$HARNESS_HOOK/tmp" PYTHONPATH="$HARNESS_HOOK${PYTHONPATH:+:$PYTHONPATH}"
exec 9>&2
trap '[ ! -e "$HARNESS_HOOK/signs" ] || printf "\n[python: %s]\n" "$(cat "$HARNESS_HOOK/signs")" >&9
rm -rf "$HARNESS_HOOK"' EXIT
