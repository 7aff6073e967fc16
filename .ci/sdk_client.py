"""Uses postit through the installed Python SDK: sdk_client.py URL, or sdk_client.py COMMAND..."""

import asyncio
import sys
import uuid
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
from mcp.client.streamable_http import streamable_http_client

TARGET = sys.argv[1:]
IS_HTTP = TARGET[0].startswith("http")


@asynccontextmanager
async def connected():
    server = TARGET[0] if IS_HTTP else mcp.StdioServerParameters(command=TARGET[0], args=TARGET[1:])
    if hasattr(mcp, "Client"):
        async with mcp.Client(server) as client:
            assert client.protocol_version == "2026-07-28"
            yield client
        return
    transport = streamable_http_client(server) if IS_HTTP else mcp.stdio_client(server)
    async with transport as (reader, writer, *_), mcp.ClientSession(reader, writer) as session:
        await session.initialize()
        yield session


async def main():
    name = uuid.uuid4().hex
    async with connected() as client:

        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).model_dump(by_alias=True)

        assert len((await client.list_tools()).tools) == 23
        assert not (await call("postit_create", name=name, body="port 5432 東京"))["isError"]
        await call("postit_edit", name=name, old="5432", new="6543")
        assert "6543" in (await call("postit_recall", query=name))["content"][0]["text"]
        note = (await call("postit.read", arg={"name": name}))["structuredContent"]["result"]
        assert note["body"] == "port 6543 東京"
        assert (await call("postit_read", name="missing"))["isError"]
        assert (await client.read_resource(f"postit://note/{name}")).contents[0].text == note[
            "body"
        ]
        assert name in (await client.get_prompt("resume")).messages[0].content.text
    print(f"Python SDK {version('mcp')} over {'HTTP' if IS_HTTP else 'stdio'}: ok")


asyncio.run(main())
