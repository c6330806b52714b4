# One job on another machine, which needs bash, git and GNU's tools. remote.py puts the variables
# before this text, and reads the lines that it prints.
set -euo pipefail
mkdir -p "$home/folders" "$home/imports"
cd "$home"
home=$PWD
folder=$home/folders/$folder_name

say() { printf '%s ' "$1"; base64 -w0; echo; }

git() { GIT_CONFIG_GLOBAL=/dev/null command git "$@"; }

remove() {
  chmod -R u+rwx "$1" 2>/dev/null || true
  rm -rf "$1"
}

copy() { remove "$2" && cp -a --reflink=auto "$1" "$2"; }

check_out() {
  git init --quiet --bare --template= repository.git
  base64 -d <<<"$bundle" >incoming.bundle
  git --git-dir=repository.git bundle unbundle incoming.bundle >/dev/null
  remove "$folder"
  git init --quiet --template= "$folder"
  mkdir "$folder/.git/info"
  echo '* -text -filter -ident' >"$folder/.git/info/attributes"
  echo "$home/repository.git/objects" >"$folder/.git/objects/info/alternates"
  git -C "$folder" checkout --quiet --detach "$commit"
  for name in "${links[@]}"; do
    for place in "${data[@]}"; do
      if [ -e "$place/$name" ]; then
        mkdir -p "$(dirname "$folder/$name")"
        ln -s "$place/$name" "$folder/$name"
        continue 2
      fi
    done
    echo "link_paths: $data/$name is not on the worker" | say problem
    exit
  done
  copy "$folder" "$folder.clean"
}

# As redirect.py does, for a machine that has the project installed at the same path.
redirect_imports() {
  printf '%s' "$import_hook" >"$home/imports/sitecustomize.py"
  HARNESS_COPY=$(printf '{"original": %s, "copy": "%s"}' "$source_json" \
    "$(sed 's/[\\"]/\\&/g' <<<"$folder")")
  export HARNESS_COPY
}

# The time and the name of each file that git does not ignore.
file_stamps() {
  git ls-files -z --cached --others --exclude-standard "${excludes[@]}" |
    xargs -0r stat --printf '%z\t%n\0' -- 2>/dev/null || true
}

# The same for the linked data. Python keeps its own cache true.
linked_stamps() {
  for name in "${links[@]}"; do
    find -H "./$name" -name __pycache__ -prune -o -type f -printf '%T@ %s\t%p\0' || true
  done
}

# The names whose stamps differ between stdin and the file $1.
changed_since() { sort -z - "$1" | uniq -zu | cut -zf2- | sort -zu; }

# Of the names on stdin, the plain files of at most $1 bytes.
small_files() {
  while IFS= read -rd '' name; do
    if [[ -f $name && ! -L $name && $(stat -c %s -- "$name") -le $1 ]]; then
      printf '%s\0' "$name"
    fi
  done
}

# The watched files that nothing has read. A disk that does not record reads vouches for none.
still_unread() {
  echo text >"$home/canary"
  touch -a -d @0 "$home/canary"
  cat "$home/canary" >/dev/null
  if [ "$(stat -c %X "$home/canary")" != 0 ]; then
    xargs -0r stat --printf '%X\t%n\0' -- <"$home/watched" 2>/dev/null | sed -zn 's/^0\t//p' || true
  fi
}

if [ -n "$bundle" ]; then
  check_out
elif [[ $role == build || $role == metric ]]; then
  copy "$folder.clean" "$folder"
fi
cd "$folder"
redirect_imports
rm -f -- "${results[@]}"
base64 -d <<<"$watched" >"$home/watched"
xargs -0r touch -ac -d @0 -- <"$home/watched"
file_stamps >"$home/files-before"
linked_stamps >"$home/linked-before"
(
  for setting in "${variables[@]}"; do
    export "${setting?}"
  done
  export PYTHONPATH=$home/imports${PYTHONPATH:+:$PYTHONPATH}
  eval "$command"
) >"$home/output" 2>"$home/errors" || true

still_unread | say unread
if [[ $role == build ]]; then
  copy "$folder" "$folder.clean"
fi
tail -c 1000000 "$home/output" | say output
tail -c 1000000 "$home/errors" | say errors
linked_stamps | changed_since "$home/linked-before" | say linked
file_stamps | changed_since "$home/files-before" >"$home/written"
say written <"$home/written"
{
  small_files 1000000 <"$home/written"
  for glob in "${feedback[@]}"; do
    git ls-files -z --others -- ":(glob)$glob" | small_files 1000000
  done
  printf '%s\0' "${results[@]}" | small_files 50000000
} | sort -zu | tar -cz --hard-dereference --null --verbatim-files-from --files-from=- | say files
echo done | say end
