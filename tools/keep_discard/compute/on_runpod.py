"""Pods rented through version 2 of RunPod's REST API, one for each worker.

It is tested against a mock, and was never run against the service.
"""

import base64
import math
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from harness.errors import InputError, ToolError, WorkerLost
from harness.runs.context import Context
from harness.text import clip, one_line

from ..eara.keys import RunPod
from ..study import Study
from .local import Backend
from .remote import RemoteExecutor

API = "https://api.runpod.io"
OUT_OF_STOCK = re.compile(r"no (longer any )?instances|capacity", re.IGNORECASE)
LONGEST_WAIT_SECONDS = 60  # between two tries at a GPU that is out of stock
HOME = "/tmp/agent-harness"  # as in pod.sh
NAME_PREFIX = "agent-harness-"
VOLUME = "/workspace"
BOOT = "bash -c 'echo $HARNESS_BOOT | base64 -d > /tmp/boot.sh && exec bash /tmp/boot.sh'"
DISK_GB = 40
START_SECONDS = 900
POLL_SECONDS = 2
ENDING_ATTEMPTS = 3
MAX_REPORT_CHARS = 200_000_000
SSH_OPTIONS = (
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "HostKeyAlias=pod",
    "UserKnownHostsFile=known_hosts",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=30",
)


class OutOfStock(InputError):
    pass


class Pods:
    """The pods of one run. Each is among the run's leftovers until it is seen to be gone."""

    def __init__(self, context: Context, api_key_env: str) -> None:
        self._context = context
        self._key = context.secret(api_key_env)
        self.url = f"{context.secret('RUNPOD_API_BASE_URL') or API}/v2/pods"
        self._lock = threading.Lock()  # so that no pod is created while `close` ends them
        self._is_closed = False

    def create(self, name: str, options: RunPod, env: dict[str, str]) -> None:
        with self._lock:
            if self._is_closed:
                raise WorkerLost("the run is ending")
            advice = (
                f"the RunPod pod {name} may still cost money; `resume {self._context.run_id}`"
                " ends it, or end it on RunPod's site"
            )
            self._context.note_leftover(name, advice)
            pod = {
                "name": name,
                "image": options.docker_image,
                "gpu": {"id": options.gpu_type, "count": 1},
                "disk": DISK_GB,
                "ports": ["22/tcp"],
                "args": BOOT,
                "env": env,
            }
            if options.volume_id:
                pod["mounts"] = {"network": [{"volumeId": options.volume_id, "path": VOLUME}]}
            try:
                self._request("POST", json=pod)
            except InputError:
                self._context.note_leftover(name, None)  # After a plain refusal there is no pod.
                raise

    def named(self, name: str) -> list[dict[str, Any]]:
        """Look by name, since a pod may exist though the answer to its creation was lost."""
        pods = []
        params: dict[str, str] = {}
        while True:
            page = self._request("GET", params=params)
            pods += [pod for pod in page["pods"] if pod["name"] == name]
            params = {"cursor": (page.get("pagination") or {}).get("nextCursor", "")}
            if not params["cursor"]:
                return [pod for pod in pods if pod["status"] != "TERMINATED"]

    def _request(self, method: str, path: str = "", **content: Any) -> Any:
        """Raises WorkerLost if another try may cure the failure, and InputError if none can."""
        headers = {"Authorization": f"Bearer {self._key}"}
        try:
            reply = httpx.request(method, self.url + path, headers=headers, timeout=30, **content)
            if reply.is_success:
                return reply.json() if method == "GET" else None
        except (httpx.HTTPError, ValueError) as error:
            raise WorkerLost(f"RunPod: {one_line(str(error))}") from None
        problem = f"RunPod answers {reply.status_code}: {one_line(reply.text, 300)}"
        if reply.is_server_error or reply.status_code in (408, 429):
            raise WorkerLost(problem)
        raise OutOfStock(problem) if OUT_OF_STOCK.search(reply.text) else InputError(problem)

    def end(self, name: str) -> bool:
        """Return whether the pod is gone. It only counts once it is off the list."""
        for attempt in range(ENDING_ATTEMPTS):
            time.sleep(attempt)
            with suppress(WorkerLost, InputError):
                for pod in self.named(name):
                    self._request("DELETE", f"/{pod['id']}")
                if not self.named(name):
                    self._context.note_leftover(name, None)
                    return True
        return False

    def close(self) -> None:
        """Raises ToolError if a pod is left, so that the run is not done and can be resumed."""
        left = []
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            for name, advice in self._context.leftovers().items():
                if name.startswith(NAME_PREFIX) and not self.end(name):
                    self._context.warn(advice)
                    left.append(name)
        if left:
            raise ToolError(f"RunPod did not confirm the end of {', '.join(left)}")


class RunPodBackend(Backend):
    def __init__(self, study: Study, options: RunPod) -> None:
        super().__init__(study)
        self._options = options
        self._pods = Pods(study.context, options.api_key_env)
        self._names: dict[int, str] = {}  # of each worker's pod

    def give_back(self, worker: int) -> None:
        if worker in self._names:
            self._pods.end(self._names[worker])

    def close(self) -> None:
        self._pods.close()

    def executor(self, worker: int) -> RemoteExecutor:
        if worker in self._names and not self._pods.end(self._names[worker]):
            raise WorkerLost(f"no pod is rented in place of {self._names[worker]} until it is gone")
        name = f"{NAME_PREFIX}{self.study.context.run_id}-{uuid.uuid4().hex[:6]}"
        self._names[worker] = name
        keys = Path(tempfile.mkdtemp(dir=self.study.repository.unseen))
        idle_seconds = math.ceil(self._options.idle_minutes * 60)
        env = {
            "HARNESS_BOOT": _encoded(Path(__file__).with_name("pod.sh")),
            "HARNESS_IDLE_SECONDS": str(idle_seconds),
            "HARNESS_PODS_URL": self._pods.url,
            **self._make_keys(keys),
        }
        self.study.context.progress(f"worker {worker}: renting {self._options.gpu_type} as {name}")
        try:
            self._create_when_in_stock(name, env)
            pod = self._wait_until_ready(name, keys, idle_seconds)
            if "yes" not in pod.run_script(f"cat {HOME}/can-end", 0):
                self._pods.end(name)
                raise InputError(
                    f"a pod with {self._options.docker_image} cannot end itself, so it was given"
                    " back. It needs curl or apt-get, and a key of its own that RunPod accepts"
                )
        except WorkerLost:
            self._pods.end(name)
            raise
        return RemoteExecutor(self.study, pod, worker)

    def _create_when_in_stock(self, name: str, env: dict[str, str]) -> None:
        wait = POLL_SECONDS
        while True:
            try:
                return self._pods.create(name, self._options, env)
            except OutOfStock:
                self.study.context.warn(
                    f"{self._options.gpu_type} is out of stock; waiting for one"
                )
            self.study.context.deadline.sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT_SECONDS)

    def _make_keys(self, folder: Path) -> dict[str, str]:
        """Make the pod's own host key too, so that ssh can tell it from any other machine."""
        for name in ("host", "user"):
            argv = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", name]
            finished = self.study.context.execute(argv, folder)
            if finished.code:
                raise InputError(f"ssh-keygen failed: {finished.output}")
        (folder / "known_hosts").write_text(f"pod {(folder / 'host.pub').read_text()}")
        return {
            "HARNESS_HOST_KEY": _encoded(folder / "host"),
            "HARNESS_USER_KEY": _encoded(folder / "user.pub"),
        }

    def _wait_until_ready(self, name: str, keys: Path, idle_seconds: int) -> "Pod":
        give_up_at = time.monotonic() + START_SECONDS
        problem = "it has no public port for ssh"
        while time.monotonic() < give_up_at:
            try:
                for host, port in _ssh_addresses(self._pods.named(name)):
                    pod = Pod(self.study.context, name, host, port, keys, idle_seconds)
                    pod.run_script("true", 0)
                    return pod
            except WorkerLost as failure:
                problem = str(failure)
            self.study.context.deadline.sleep(POLL_SECONDS)
        raise WorkerLost(f"the pod {name} was not ready in {START_SECONDS} s: {problem}")


@dataclass
class Pod:
    context: Context
    place: str  # its name
    host: str
    port: int
    keys: Path
    idle_seconds: int
    home: str = HOME
    data: str = VOLUME
    keeps_files: bool = True

    def run_script(self, script: str, seconds: float) -> str:
        steps = [
            self._live_for(math.ceil(seconds) + self.idle_seconds),
            f"cat >{HOME}/script",
            f". {HOME}/variables",
            f"bash {HOME}/script 2>&1",
            self._live_for(self.idle_seconds),
        ]
        argv = ["ssh", "-F", "/dev/null", "-i", "user", "-p", str(self.port), "-l", "root"]
        for option in SSH_OPTIONS:
            argv += ["-o", option]
        argv += ["--", self.host, "; ".join(steps)]
        finished = self.context.execute(
            argv, self.keys, stdin=script, stderr_apart=True, max_chars=MAX_REPORT_CHARS
        )
        if finished.code:
            raise WorkerLost(f"ssh to {self.place} failed: {clip(finished.errors.strip(), 300)}")
        return finished.output

    def _live_for(self, seconds: int) -> str:
        """Replace the file whole, or the pod's watch might read an empty one and end the pod."""
        return f"echo $(($(date +%s) + {seconds})) >{HOME}/next && mv {HOME}/next {HOME}/ends-at"


def _ssh_addresses(pods: list[dict[str, Any]]) -> Iterator[tuple[str, int]]:
    for pod in pods:
        for port in (pod.get("runtime") or {}).get("ports") or []:
            if port["private"] == 22 and port.get("ip") and port.get("public"):
                yield port["ip"], port["public"]


def _encoded(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()
