"""The dev server that the model in chat.py writes. Its page shows chart.png, and a WebSocket keeps that current."""

import base64
import hashlib
import os
import select
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<!doctype html><title>Sales</title><p id="state">Connecting</p><img id="chart" alt="The chart">
<script>
const socket = new WebSocket(`${location.origin.replace("http", "ws")}/changes`);
socket.onmessage = (event) => { state.textContent = "Live"; chart.src = `/chart.png?${event.data}`; };
socket.onclose = () => { state.textContent = "Ended"; };
</script>"""
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Report(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.path == "/changes":
            self.announce_changes()
        elif self.path == "/":
            self.send_head_of(200, {"Content-Type": "text/html", "Content-Length": str(len(PAGE))})
            self.wfile.write(PAGE)
        else:
            super().do_GET()

    def announce_changes(self) -> None:
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        accept = base64.b64encode(digest).decode()
        self.send_head_of(101, {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept})
        self.close_connection, announced = True, b""
        # The page sends nothing but its farewell.
        while not select.select([self.connection], [], [], 0.2)[0]:
            if (version := b"%d" % os.stat("chart.png").st_mtime_ns) != announced:
                self.wfile.write(bytes([0x81, len(version)]) + version)
                announced = version

    def send_head_of(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", 8000), Report).serve_forever()
