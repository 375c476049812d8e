"""A proxy on loopback that stands in for a slow link."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

_SLICE_SECONDS = 0.05


class Throttle(socketserver.ThreadingTCPServer):
    """Passes each connection on to `target_port`, at `bytes_per_second` each way."""

    daemon_threads = True

    def __init__(self, bytes_per_second):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bytes_per_second = bytes_per_second
        self.target_port = None
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        target = "127.0.0.1", self.server.target_port
        with suppress(ConnectionError), socket.create_connection(target) as far:
            back = threading.Thread(target=self._pump, args=(far, self.request), daemon=True)
            back.start()
            self._pump(self.request, far)
            back.join()

    def _pump(self, source, sink):
        rate = self.server.bytes_per_second
        with suppress(OSError):
            while data := source.recv(int(rate * _SLICE_SECONDS)):
                time.sleep(len(data) / rate)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
