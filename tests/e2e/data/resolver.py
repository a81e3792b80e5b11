"""usage: resolver.py ADDRESS. A DNS server at ADDRESS, to which every name has that address and no other."""

import os
import socket
import struct
import sys

A = 1

with socket.socket(type=socket.SOCK_DGRAM) as server:
    server.bind((sys.argv[1], 53))
    if child := os.fork():
        print(child)
        sys.exit()
    os.close(1)
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        known = question[-4:-2] == struct.pack("!H", A)
        head = query[:2] + struct.pack("!5H", 0x8180, 1, known, 0, 0)
        record = struct.pack("!3HIH", 0xC00C, A, 1, 3600, 4) + socket.inet_aton(sys.argv[1])
        server.sendto(head + question + record * known, client)
