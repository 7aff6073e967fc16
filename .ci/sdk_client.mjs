// Uses postit through a TypeScript SDK: sdk_client.mjs MAJOR URL, or sdk_client.mjs MAJOR COMMAND...
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";

const [major, command, ...args] = process.argv.slice(2);
const modules = major === "1"
  ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
  : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((m) => import(`@modelcontextprotocol/${m}`)))));

const isHttp = command.startsWith("http");
const options = major === "1" ? {} : { versionNegotiation: { mode: "auto" } };
const client = new sdk.Client({ name: "ci", version: "1" }, options);
await client.connect(
  isHttp ? new sdk.StreamableHTTPClientTransport(new URL(command)) : new sdk.StdioClientTransport({ command, args }),
);
if (major === "1") await client.ping();
else assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");

const name = randomUUID();
const call = (tool, values) => client.callTool({ name: tool, arguments: values });
assert.equal((await client.listTools()).tools.length, 23);
assert.equal((await call("postit_create", { name, body: "port 5432 東京" })).isError, false);
await call("postit_edit", { name, old: "5432", new: "6543" });
assert.match((await call("postit_recall", { query: name })).content[0].text, /6543/);
assert.equal((await call("postit.read", { arg: { name } })).structuredContent.result.body, "port 6543 東京");
assert.equal((await call("postit_read", { name: "missing" })).isError, true);
assert.equal((await client.readResource({ uri: `postit://note/${name}` })).contents[0].text, "port 6543 東京");
assert.ok((await client.listResources()).resources.some((resource) => resource.name === name));
assert.ok((await client.getPrompt({ name: "resume" })).messages[0].content.text.includes(name));
await client.close();
console.log(`TypeScript SDK ${major}.x over ${isHttp ? "HTTP" : "stdio"}: ok`);
