"""Talks to a server over a raw socket: client.py HOST PORT [TEXT [TLS-NAME]].

It sends TEXT, in which escapes count, closes its sending half, and prints all that comes back.
"""
import socket
import ssl
import sys


def main(host: str, port: str, text: str = "", tls_name: str = "") -> None:
    try:
        link = socket.create_connection((host, int(port)), timeout=30)
        if tls_name:
            link = ssl.create_default_context().wrap_socket(link, server_hostname=tls_name)
        link.sendall(text.encode().decode("unicode_escape").encode("latin-1"))
        if not tls_name:
            link.shutdown(socket.SHUT_WR)
        while data := link.recv(65536):
            sys.stdout.buffer.write(data)
            if data.endswith(b"bye\n"):
                break
    except OSError as error:
        sys.exit(f"failed: {error}")


main(*sys.argv[1:])
