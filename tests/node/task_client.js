// Drives the tasks of `server-everything` with the official client of the handshake era, in both directions.
// Reads {server: {command, args, env}, prefix} as JSON on standard input, and prints what it saw.

import { text } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const { server, prefix } = JSON.parse(await text(process.stdin));
const taskStore = new InMemoryTaskStore();
const capabilities = { sampling: {}, elicitation: { form: {} }, tasks: { requests: { sampling: { createMessage: {} } } } };
const client = new Client({ name: "tests", version: "1" }, { capabilities, taskStore });
const seen = {};

client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  seen.askedAbout = params._meta["io.modelcontextprotocol/related-task"].taskId;
  return { action: "accept", content: { interpretation: "snake" } };
});
client.setRequestHandler(CreateMessageRequestSchema, async (_, extra) => {
  const task = { ...(await extra.taskStore.createTask({ ttl: 60_000 })) };
  const answer = { role: "assistant", content: { type: "text", text: "Paris" }, model: "m" };
  await taskStore.storeTaskResult(task.taskId, "completed", answer);
  return { task };
});

await client.connect(new StdioClientTransport(server));
await client.listTools();
const research = { name: `${prefix}simulate-research-query`, arguments: { topic: "python", ambiguous: true } };
for await (const message of client.experimental.tasks.callToolStream(research)) {
  if (message.type === "error") throw message.error;
  seen[message.type] = message.task ?? message.result;
}
seen.listed = (await client.experimental.tasks.listTasks()).tasks;
seen.sampled = await client.callTool({ name: `${prefix}trigger-sampling-request-async`, arguments: { prompt: "?" } });
console.log(JSON.stringify(seen));
taskStore.cleanup();
await client.close();
