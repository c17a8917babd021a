"""Moves a name in dnsmasq while a route uses it, and prints how the route follows.

It takes the binary and a TTL. It must run in network and mount namespaces of its own, in an empty folder.
"""

import signal
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

binary, ttl = sys.argv[1], sys.argv[2]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.connection.getsockname()[0].encode())

    def log_message(self, *_):
        pass


def reached():
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://127.0.0.1:7070").read().decode()


def start(command, is_ready):
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stderr if is_ready in line)
    return process


hosts, resolv = Path("hosts").absolute(), Path("resolv.conf")
hosts.write_text("127.0.0.2 stock.shop.test\n")
resolv.write_text("nameserver 127.0.0.1\nsearch shop.test\n")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
subprocess.run(["mount", "--bind", resolv, "/etc/resolv.conf"], check=True)
threading.Thread(target=ThreadingHTTPServer(("0.0.0.0", 8000), Handler).serve_forever, daemon=True).start()
options = ["--no-daemon", "--no-resolv", "--no-hosts", "--conf-file=", "--local=/#/", f"--addn-hosts={hosts}"]
dns = start(["dnsmasq", *options, f"--local-ttl={ttl}"], f"read {hosts}")
try:
    proxy = start([binary, "proxy", "http://stock:8000"], " ready")
    try:
        began, before = time.monotonic(), reached()
        # The route asks for the TTL just after it starts, and must find the first address then.
        time.sleep(min(int(ttl) / 2, 3))
        hosts.write_text("127.0.0.3 stock.shop.test\n")
        dns.send_signal(signal.SIGHUP)
        while (after := reached()) == before and time.monotonic() < began + 60:
            time.sleep(0.05)
        print(before, after, time.monotonic() - began)
    finally:
        proxy.kill()
finally:
    dns.kill()
