"""FastMCP in front of the command in its arguments, in its quickest form: around one connected client."""

import asyncio
import importlib
import sys


async def main() -> None:
    # It is installed beside the other peers, where the type checker does not look.
    client, transports, server = (
        importlib.import_module(f"fastmcp.{name}") for name in ("client", "client.transports", "server")
    )
    async with client.Client(transports.StdioTransport(sys.argv[1], sys.argv[2:])) as connected:
        await server.create_proxy(connected).run_async(show_banner=False, log_level="ERROR")


asyncio.run(main())
