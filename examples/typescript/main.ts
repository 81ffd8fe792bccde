// One conversation of an app, on a running napbox: NAPBOX_URL=http://127.0.0.1:8080 NAPBOX_TOKEN=… npm start

import { randomUUID } from "node:crypto";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Napbox, NapboxError, type Workspace } from "./napbox.ts";

const { NAPBOX_URL, NAPBOX_TOKEN } = process.env;
if (!NAPBOX_URL || !NAPBOX_TOKEN) {
  console.error("Start `napbox serve --http 8080`, and set NAPBOX_URL and NAPBOX_TOKEN to what it prints.");
  process.exit(2);
}

const napbox = new Napbox(NAPBOX_URL, NAPBOX_TOKEN);
const user = `user-${randomUUID()}`;
const print = (text: string) => process.stdout.write(text);

async function showState(workspace: Workspace): Promise<void> {
  const { state, wakes } = await workspace.status();
  print(`sandbox: ${state}, wakes: ${wakes}\n\n`);
}

/** What an agent's framework does for a model. Its token reaches this workspace alone. */
async function readAsTheModel(workspace: Workspace, path: string): Promise<void> {
  const headers = { authorization: `Bearer ${await workspace.token(900)}` };
  const client = new Client({ name: "example", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(workspace.mcpUrl, { requestInit: { headers } }));
  try {
    const { content } = await client.callTool({ name: "read", arguments: { file_path: path } });
    for (const block of content) if (block.type === "text") print(`${block.text.trimEnd()}\n`);
  } finally {
    await client.close();
  }
}

const chat = napbox.workspace(randomUUID());
await chat.create(user);
try {
  print("The model reads an upload:\n");
  await chat.upload("sales.csv", "north,3\nsouth,5\n");
  await readAsTheModel(chat, "sales.csv");
  await showState(chat);

  print("A command's output, as it is written:\n");
  const { checkpoint } = await chat.exec("sort -t, -k2 -nr sales.csv | head -n 1 | tee best.csv", print);
  await chat.exec("rm best.csv", print);
  await showState(chat);

  print("The file is gone, but a fork from before has it:\n");
  await chat.download("best.csv").catch((error: unknown) => {
    if (!(error instanceof NapboxError && error.code === "not_found")) throw error;
    print(`${error.code}\n`);
  });
  const again = await chat.fork(randomUUID(), checkpoint);
  print(await (await again.download("best.csv")).text());
  await showState(again);
} finally {
  print(`Deleted ${(await napbox.destroyWorkspaces(user)).length} workspaces.\n`);
}
