// Drives a stdio server with the official TypeScript client. Reads a plan as JSON on standard input:
// {server: {command, args, env, cwd}, mode, answers: {method: result}, requests: [[method, params]]}.
// Sends all the requests at once and prints {version, results}.

import { text } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const plan = JSON.parse(await text(process.stdin));
const capabilities = { sampling: {}, elicitation: { form: {} }, roots: {} };
const client = new Client({ name: "tests", version: "1" }, { capabilities, versionNegotiation: { mode: plan.mode } });
for (const [method, result] of Object.entries(plan.answers)) {
  client.setRequestHandler(method, () => result);
}
const senders = {
  "tools/list": client.listTools,
  "tools/call": client.callTool,
  "prompts/list": client.listPrompts,
  "prompts/get": client.getPrompt,
  "resources/read": client.readResource,
  "completion/complete": client.complete,
};

await client.connect(new StdioClientTransport(plan.server));
const results = await Promise.all(plan.requests.map(([method, params]) => senders[method].call(client, params)));
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), results }));
await client.close();
