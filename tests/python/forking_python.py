"""A stand-in for the interpreter, which saves each task the time of importing IPython.

`serve FOLDER` writes the kernel `python3` under FOLDER. Its interpreter sends its arguments, directory,
environment and streams to this server, and a fork of the server runs the program.
"""

import functools
import json
import marshal
import os
import select
import signal
import socket
import sys
from pathlib import Path

CLIENT = """#!{python} -IS
import _socket, marshal, os, sys
link = _socket.socket(_socket.AF_UNIX)
link.connect({address!r})
streams = b"".join(it.to_bytes(4, sys.byteorder) for it in range(3))
link.sendmsg([b" "], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
link.sendall(marshal.dumps((sys.argv[1:], os.getcwd(), dict(os.environ))))
link.shutdown(_socket.SHUT_WR)
os._exit(int(link.recv(8) or 1))
"""
compiled = functools.cache(compile)


def run(link, streams, arguments, folder, variables, text):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[:], sys.path[0], end = arguments, os.path.dirname(arguments[0]), os._exit
    os._exit = lambda status: (link.send(b"%d" % status), end(status))
    try:
        exec(compiled(text, "program", "exec"), {"__name__": "__main__", "compile": compiled})
        sys.stdout.flush()
        os._exit(0)
    finally:
        os._exit(1)


def serve(folder):
    """Ends with its standard input."""
    import IPython.core.interactiveshell
    import IPython.core.magics  # noqa: F401

    kernel, address = folder / "kernels/python3", str(folder / "socket")
    kernel.mkdir(parents=True)
    (folder / "python").write_text(CLIENT.format(python=sys.executable, address=address))
    (folder / "python").chmod(0o755)
    (kernel / "kernel.json").write_text(json.dumps({"argv": [str(folder / "python")]}))
    server = socket.create_server(address, family=socket.AF_UNIX)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
        link, _ = server.accept()
        streams = socket.recv_fds(link, 1, 3)[1]
        request = marshal.loads(b"".join(iter(functools.partial(link.recv, 1 << 16), b"")))
        text, _, payload = Path(request[0][0]).read_text().rpartition("\n# ")
        for name, source in json.loads(payload)["modules"].items():
            compiled(source, f"<kale_runtime.{name}>", "exec")
        if os.fork() == 0:
            run(link, streams, *request, text)
        link.close()
        for stream in streams:
            os.close(stream)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
