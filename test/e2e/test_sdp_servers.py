# SPDX-License-Identifier: BSD-3-Clause
"""Servers that fork, reload and retire workers lose no request under --sdp."""

import json
import random
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from lab import product
from lab.host import Host
from lab.process import Process

SDP = "--sdp"
PORT = 7000
MIB = 1 << 20
NODES = {"debian": Path("/usr/bin/node"), "conda": product.BUILD / "conda/node/bin/node"}


def ab(host: Host, options: str) -> Process:
    return host.start(f"ab -q {options} http://127.0.0.1:{PORT}/", SDP)


def check_requests(client: Process) -> dict[str, int]:
    output = client.wait(120).output
    assert re.search(r"Failed requests: +0\n", output) and "Non-2xx" not in output
    assert client.counters["sdp_resets"] == 0
    return client.counters


def streams_on_sdp(host: Host) -> int:
    reports = json.loads(host.start_uroce("stat --json").wait().output)
    streams = [stream for report in reports for stream in report.get("streams", ())]
    return sum(stream["carrier"] == "sdp" for stream in streams)


def test_postgresql_with_pgbench(host: Host) -> None:
    """Each backend is forked after its stream was accepted."""
    host = replace(host, unprivileged=True)
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    host.run_plain(f"{programs}/initdb --no-sync --auth trust --username bench data", 120)
    server = host.start(f"{programs}/postgres -D data -p {PORT} -k '' -c fsync=off", SDP)
    server.wait_for_output("ready to accept")
    pgbench = f"{programs}/pgbench -h 127.0.0.1 -p {PORT} -U bench postgres"
    host.run(f"{pgbench} --initialize", SDP, 120)
    busy = host.run(f"{pgbench} --client 4 --transactions 300", SDP, 120)
    assert "processed: 1200/1200" in busy.output and busy.counters["sdp_connected"] == 4
    brief = host.run(f"{pgbench} --connect --transactions 10", SDP, 120)
    assert "processed: 10/10" in brief.output and brief.counters["sdp_connected"] == 0
    assert server.stop(signal.SIGINT).status == 0 and "could not" not in server.errors
    assert server.counters["sdp_accepted"] >= 4 and server.counters["sdp_resets"] == 0


SSHD = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
UsePAM yes
DenyUsers root@127.0.0.2
Subsystem sftp internal-sftp
"""


def test_sshd_with_scp_and_a_reload(host: Host) -> None:
    folder = host.folder
    host.run_plain("mkdir /run/sshd")
    host.run_plain("ssh-keygen -q -t ed25519 -N '' -f key")
    (folder / "config").write_text(SSHD.format(port=PORT, folder=folder))
    (folder / "original").write_bytes(random.Random(1).randbytes(30 * MIB))
    server = host.start(f"/usr/sbin/sshd -D -e -f {folder}/config", SDP).wait_for_port(PORT)
    options = f"-F none -i key -o Port={PORT} -o BatchMode=yes -o StrictHostKeyChecking=no"
    options += " -o UserKnownHostsFile=/dev/null"
    waits = f"cat {folder}/original; until [ -e {folder}/go ]; do sleep 0.02; done"
    waits += "; echo $SSH_CLIENT >&2"
    session = host.start(f"ssh {options} 127.0.0.1 '{waits}'", SDP)
    session.wait_for(lambda: streams_on_sdp(host) == 2, "a session on SDP")
    server.send_signal(signal.SIGHUP)
    server.wait_for(lambda: server.errors.count("Server listening") == 2, "the reload")
    copy = host.run(f"scp {options} original 127.0.0.1:{folder}/copy", SDP, 120)
    assert (folder / "copy").read_bytes() == (folder / "original").read_bytes()
    assert copy.counters["sdp_bytes_sent"] > MIB
    (folder / "go").touch()
    assert re.search(rf"^127.0.0.1 \d+ {PORT}$", session.wait().errors, re.MULTILINE)
    denied = host.start(f"ssh {options} -b 127.0.0.2 127.0.0.1 true", SDP).wait(status=255)
    assert "Permission denied" in denied.errors


APPLICATION = """
def application(environment, start):
    body = bytes(int(environment.get("HTTP_SIZE", 100)))
    start("200 OK", [("Content-Length", str(len(body)))])
    return [body]
"""


def test_gunicorn_retires_its_workers(host: Host) -> None:
    (host.folder / "site_of_zeros.py").write_text(APPLICATION)
    command = f"gunicorn --bind 127.0.0.1:{PORT} --workers 2 --max-requests 40 --preload"
    server = host.start(f"{command} site_of_zeros", SDP).wait_for_port(PORT)
    assert check_requests(ab(host, "-n 300 -c 8"))["sdp_connected"] == 0
    assert check_requests(ab(host, f"-n 90 -c 3 -H 'Size: {20 * MIB}'"))["sdp_connected"] > 0
    assert server.stop().errors.count("Autorestarting") >= 5
    assert server.counters["sdp_bytes_sent"] > 0 and "Error" not in server.errors


NODE_SERVER = f"""
const cluster = require('cluster');
if (cluster.isPrimary) {{
  cluster.fork(); cluster.fork();
}} else {{
  require('http').createServer((request, response) => {{
    response.setHeader('Content-Length', 9);
    response.end(request.socket.remoteAddress);
  }}).listen({PORT}, '127.0.0.1', () => console.log('listening'));
}}
"""
NODE_CLIENT = f"""
const http = require('http'), agent = new http.Agent({{keepAlive: true}});
const ask = left => left ? http.get({{host: '127.0.0.1', port: {PORT}, agent}}, response =>
  response.on('data', data => require('assert').equal(data, '127.0.0.1'))
          .on('end', () => setImmediate(ask, left - 1))) : agent.destroy();
ask(1500);
"""


def start_node(host: Host, node: Path) -> Process:
    (host.folder / "server.js").write_text(NODE_SERVER)
    server = host.start([node, "server.js"], SDP)
    server.wait_for_output("listening\nlistening", 90)
    return server


@pytest.mark.parametrize("origin", NODES)
def test_node_cluster(host: Host, origin: str) -> None:
    """Its workers are passed their streams. Where it waits through io_uring, they stay on TCP."""
    server = start_node(host, NODES[origin])
    rings = "io_uring" in host.run_plain(f"ls -l /proc/{server.pid}/fd").output
    assert check_requests(ab(host, "-n 300 -c 4"))["sdp_connected"] == 0
    assert check_requests(ab(host, "-n 4000 -c 4 -k"))["sdp_connected"] == (0 if rings else 4)
    client = host.run([NODES[origin], "-e", NODE_CLIENT], SDP, 120)
    assert client.counters["sdp_connected"] == (not rings) and server.errors == ""


BACK = f"""
frontend back
  mode http
  timeout client 60s
  bind 127.0.0.1:{PORT + 1}
  http-request return status 200 content-type text/plain string hello
"""
HAPROXY = f"""
global
  stats socket {{folder}}/socket expose-fd listeners
defaults
  mode tcp
  timeout connect 30s
  timeout client 60s
  timeout server 60s
listen front
  bind 127.0.0.1:{PORT}
  server back 127.0.0.1:{PORT + 1}
"""


def test_haproxy_reloads_under_load(host: Host) -> None:
    (host.folder / "back.cfg").write_text(BACK)
    host.start("haproxy -f back.cfg", SDP).wait_for_port(PORT + 1)
    (host.folder / "front.cfg").write_text(HAPROXY.format(folder=host.folder))
    proxy = host.start("haproxy -W -f front.cfg", SDP)
    proxy.wait_for_output("Loading success")
    lasting, brief = ab(host, "-t 100 -n 3000000 -c 2 -k"), ab(host, "-t 100 -n 3000000 -c 2")
    lasting.wait_for(lambda: streams_on_sdp(host) >= 8, "both legs on SDP")
    for reloads in 2, 3:
        proxy.send_signal(signal.SIGUSR2)
        proxy.wait_for_output(f"(?s)(Loading success.*){{{reloads}}}")
        assert check_requests(ab(host, "-n 2000 -c 2 -k"))["sdp_connected"] == 2
    for client in lasting, brief:
        output = client.stop(signal.SIGINT).output
        assert re.search(r"Failed requests: +0\n", output) and client.errors == ""
    assert (lasting.counters["sdp_connected"], brief.counters["sdp_connected"]) == (2, 0)
