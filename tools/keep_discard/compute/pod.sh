# All that a pod runs of its own accord: an ssh server, and a watch that ends the pod when it has
# been without work for too long. on_runpod.py sets the variables in capitals, except RunPod's own.
home=/tmp/agent-harness
mkdir -p "$home" /run/sshd
echo $(($(date +%s) + HARNESS_IDLE_SECONDS)) >"$home/ends-at"

# RunPod gives each pod a key that is the pod's own.
ask_runpod() {
  curl -fsS --max-time 30 --retry 3 -H "Authorization: Bearer $RUNPOD_API_KEY" \
    "$HARNESS_PODS_URL/$RUNPOD_POD_ID$1" "${@:2}" >/dev/null
}

(
  PATH=$PATH:/usr/sbin
  hash sshd git curl || { apt-get update && apt-get install -y openssh-server git curl; }
  # The run gives the pod back at once unless it finds this proof.
  { ask_runpod "" && echo yes || echo no; } >"$home/can-end"
  umask 077
  base64 -d <<<"$HARNESS_HOST_KEY" >"$home/host-key"
  base64 -d <<<"$HARNESS_USER_KEY" >"$home/user-key.pub"
  # An ssh session would not have the image's variables, such as the PATH of its Python.
  unset RUNPOD_API_KEY HARNESS_HOST_KEY HARNESS_BOOT
  export -p >"$home/variables"
  umask 022
  exec "$(command -v sshd)" -D -e -f /dev/null -h "$home/host-key" \
    -o "AuthorizedKeysFile $home/user-key.pub" -o 'AuthenticationMethods publickey' \
    -o 'StrictModes no' -o 'PidFile none'
) &

while sleep 1; do
  if [[ $(date +%s) -gt $(cat "$home/ends-at") ]]; then
    ask_runpod "" -X DELETE ||
      ask_runpod /action -H 'Content-Type: application/json' -d '{"action": "stop"}'
    sleep 30
  fi
done
