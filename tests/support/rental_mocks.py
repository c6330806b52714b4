"""Mocks of Kaggle and RunPod. Each really runs what it is sent.

They follow Kaggle's client and RunPod's REST reference, and were never compared with the services.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "made-up-rental-key-0123456789"
PODS_KEY = "made-up-pod-key-0123456789"


def other_machine(folder, mounts):
    """The start of a command that sees this machine's programs, and none of its other files."""
    argv = ["bwrap", "--unshare-pid", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"]
    for name in ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", sys.base_prefix):
        argv += ["--ro-bind-try", name, name]
    # Whoever runs the tests is called root there.
    users = f"root:*:{os.getuid()}:{os.getgid()}::/:/bin/bash\nsshd:*:100:100::/:/bin/false\n"
    for name, text in {"passwd": users, "hosts": "127.0.0.1 localhost\n"}.items():
        (folder / name).write_text(text)
        argv += ["--ro-bind", folder / name, f"/etc/{name}"]
    for inside, outside in {"/tmp": folder / "tmp", **mounts}.items():
        outside.mkdir(parents=True, exist_ok=True)
        argv += ["--bind", outside, inside]
    return argv


class Service:
    """`faults` maps the name of a call to the (status, body) of its next replies."""

    def __init__(self, folder, port):
        self.folder, self.data = folder, folder / "data"
        self.data.mkdir(parents=True)
        self.calls, self.faults, self.children = [], {}, []
        self._starter = ThreadPoolExecutor(1)
        self._http = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._http.service = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def fault(self, call):
        self.calls.append(call)
        return self.faults[call].pop(0) if self.faults.get(call) else None

    def start(self, argv, **env):
        env = {"PATH": "/shims:/usr/bin:/bin"} | env
        # A sandbox dies with the thread that started it, and a request's thread is short-lived.
        started = self._starter.submit(subprocess.Popen, argv, env=env, stdin=subprocess.DEVNULL)
        self.children.append(started.result())
        return started.result()

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        self._starter.shutdown()
        self._http.shutdown()
        self._http.server_close()


class KaggleMock(Service):
    def __init__(self, folder):
        super().__init__(folder, port=80)
        self.pushes, self.sessions = [], []

    def answer(self, method, path, body, key):
        call = path.rpartition("/")[2]
        if path.startswith("/files/"):
            return 200, (self.folder / call / "working/printed.txt").read_bytes()
        if call == "IntrospectToken":
            return 200, {"active": body["token"] == TOKEN, "username": "owner"}
        if key != TOKEN:
            return 401, {}
        if fault := self.fault(call):
            return fault
        if call == "SaveKernel":
            return 200, {"versionNumber": self._run(body), "url": f"{self.url}/notebook"}
        version = int(body.get("versionLabel", "").removeprefix("v") or len(self.sessions))
        if call == "GetKernelSessionStatus":
            states = {None: "RUNNING", 0: "COMPLETE"}
            return 200, {"status": states.get(self.sessions[version - 1].poll(), "ERROR")}
        return 200, {"files": [{"fileName": "printed.txt", "url": f"{self.url}/files/{version}"}]}

    def _run(self, push):
        self.pushes.append(push)
        folder = self.folder / str(len(self.pushes))
        (folder / "tmp").mkdir(parents=True)
        (folder / "tmp/script.py").write_text(push["text"])
        mounts = {"/kaggle/working": folder / "working", "/kaggle/input": self.data}
        python = os.path.realpath(sys.executable)
        argv = [*other_machine(folder, mounts), "--chdir", "/kaggle/working", python]
        self.sessions.append(self.start([*argv, "/tmp/script.py"]))
        return len(self.pushes)


class RunPodMock(Service):
    def __init__(self, folder):
        super().__init__(folder, port=0)
        self.pods, self.created = {}, []
        # It may return a reply to give in place of the real one.
        self.on_create = lambda name: None

    def answer(self, method, path, body, key):
        pod_id, _, action = path.partition("?")[0][len("/v2/pods/") :].partition("/")
        is_own = key == PODS_KEY and pod_id in self.pods
        if key != TOKEN and not is_own:
            return 401, {"detail": "the key is not accepted"}
        if fault := self.fault(f"own {method}" if is_own else method):
            return fault
        if method == "DELETE" or action:
            return 200, self.remove(pod_id)
        if method == "GET" and "cursor=2" not in path:  # The first page holds another user's pod.
            return 200, {"pods": [{"name": "other"}], "pagination": {"nextCursor": "2"}}
        if method == "GET":
            return 200, {"pods": [facts for facts, _ in list(self.pods.values())]}
        if not body["gpu"]["id"].startswith("NVIDIA"):
            return 400, {"detail": "unknown GPU type"}
        pod = self._boot(body)
        return self.on_create(body["name"]) or (201, pod)

    def remove(self, pod_id):
        self.pods.pop(pod_id)[1].kill()

    def _boot(self, fields):
        """A shim moves the image's real sshd to a free port."""
        self.created.append(fields)
        pod_id = f"pod{len(self.created)}"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        folder = self.folder / pod_id
        (folder / "shims").mkdir(parents=True)
        sshd = shutil.which("sshd", path="/usr/sbin:/usr/bin")
        assert sshd, "sshd is not installed"
        shim = folder / "shims/sshd"
        shim.write_text(f'#!/bin/bash\nexec {sshd} -q -o "ListenAddress 127.0.0.1:{port}" "$@"\n')
        shim.chmod(0o755)
        argv = other_machine(folder, {"/shims": folder / "shims", "/workspace": self.data})
        given = {"RUNPOD_POD_ID": pod_id, "RUNPOD_API_KEY": PODS_KEY, "FROM_THE_IMAGE": "yes"}
        process = self.start([*argv, *shlex.split(fields["args"])], **fields["env"], **given)
        ssh = {"ip": "127.0.0.1", "private": 22, "public": port, "type": "tcp"}
        facts = {
            "id": pod_id,
            "name": fields["name"],
            "status": "RUNNING",
            "runtime": {"ports": [ssh]},
        }
        self.pods[pod_id] = facts, process
        return facts


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, reply = self.server.service.answer(self.command, self.path, body, key)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(OSError):  # the client has gone
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_DELETE = do_POST

    def log_message(self, *args):
        pass
