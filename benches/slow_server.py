"""Serves a folder on loopback, and answers each request after a delay. It costs little, since it shares the cores.

usage: slow_server.py FOLDER SECONDS. It prints its port. `/counts` gives the requests and bytes since the last.
"""

import asyncio
import re
import sys
from pathlib import Path

counts = [0, 0]


async def answer(folder: Path, head: str, delay: float, writer: asyncio.StreamWriter) -> None:
    name = head.split()[1]
    if name == "/counts":
        body, counts[:] = str(counts).encode(), [0, 0]
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        return
    await asyncio.sleep(delay)
    if not (path := folder / name[1:]).is_file():
        writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        return
    size, asked = path.stat().st_size, re.search(r"(?i)range: bytes=(\d+)-(\d*)", head)
    start, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
    status = f"206 Partial Content\r\nContent-Range: bytes {start}-{end - 1}/{size}" if asked else "200 OK"
    writer.write(f'HTTP/1.1 {status}\r\nETag: "{size}"\r\nContent-Length: {end - start}\r\n\r\n'.encode())
    counts[:] = counts[0] + 1, counts[1] + end - start
    with path.open("rb") as file:
        await asyncio.get_running_loop().sendfile(writer.transport, file, start, end - start)


async def main(folder: Path, delay: float) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                await answer(folder, (await reader.readuntil(b"\r\n\r\n")).decode(), delay, writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), float(sys.argv[2])))
