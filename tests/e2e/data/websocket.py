"""Opens wss://api.test/socket with $TOKEN, sends each argument as a frame and prints the answers."""

import base64
import os
import socket
import ssl
import sys

plain = socket.create_connection(("api.test", 443), timeout=60)
stream = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test").makefile("rwb")
stream.write(
    "GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
    f"Authorization: Bearer {os.environ['TOKEN']}\r\n\r\n".encode()
)
stream.flush()
print(stream.readline().split()[1].decode())
while stream.readline().strip():
    pass
for text in map(str.encode, sys.argv[1:]):
    mask = os.urandom(4)
    stream.write(bytes([0x81, 0x80 | len(text), *mask, *(byte ^ mask[i % 4] for i, byte in enumerate(text))]))
    stream.flush()
    print(stream.read(stream.read(2)[1]).decode())
