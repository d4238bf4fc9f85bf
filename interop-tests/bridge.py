"""A real `schedctl bridge xxl-job`."""

import json
import socket
import urllib.request

from cluster import Cluster, Json, free_port, until

TOKEN = "a-token-for-tests"


class Bridge:
    def __init__(self, cluster: Cluster, *options: str) -> None:
        self.cluster, self.options, self.port = cluster, options, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self) -> None:
        command = ["schedctl", "bridge", "xxl-job", f"--listen=127.0.0.1:{self.port}", *self.options]
        self.process = self.cluster.spawn("bridge", *command, XXL_JOB_ACCESS_TOKEN=TOKEN)
        until("the bridge", self.listens)

    def listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def post(self, path: str, body: Json, headers: dict[str, str] | None = None) -> Json:
        headers = {"XXL-JOB-ACCESS-TOKEN": TOKEN} | (headers or {})
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)
