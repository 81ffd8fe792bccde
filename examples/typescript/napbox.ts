// The part of napbox's REST API that the example uses.

export interface Status {
  state: "asleep" | "waking" | "awake";
  wakes: number;
}

export interface Exit {
  exit_code: number;
  timed_out: boolean;
  checkpoint: string | null;
}

interface Failure {
  error: { code: string; message: string };
}

export class NapboxError extends Error {
  readonly code: string;

  constructor({ error }: Failure) {
    super(error.message);
    this.code = error.code;
  }
}

export class Napbox {
  readonly url: string;
  readonly #token: string;

  constructor(url: string, token: string) {
    this.url = url.replace(/(\/mcp)?\/?$/, "");
    this.#token = token;
  }

  workspace(id: string): Workspace {
    return new Workspace(this, id);
  }

  async destroyWorkspaces(owner: string): Promise<string[]> {
    const path = `/v1/workspaces?${new URLSearchParams({ owner })}`;
    return (await this.ask<{ workspaces: string[] }>("DELETE", path)).workspaces;
  }

  async send(method: string, path: string, body?: Blob | string, accept = "*/*"): Promise<Response> {
    const headers = { authorization: `Bearer ${this.#token}`, accept };
    const response = await fetch(this.url + path, { method, headers, body });
    if (!response.ok) throw new NapboxError((await response.json()) as Failure);
    return response;
  }

  async ask<T>(method: string, path: string, body?: object): Promise<T> {
    return (await (await this.send(method, path, JSON.stringify(body))).json()) as T;
  }
}

export class Workspace {
  readonly mcpUrl: URL;
  readonly #napbox: Napbox;
  readonly #path: string;

  constructor(napbox: Napbox, id: string) {
    this.mcpUrl = new URL(`${napbox.url}/workspaces/${encodeURIComponent(id)}/mcp`);
    this.#napbox = napbox;
    this.#path = `/v1/workspaces/${encodeURIComponent(id)}`;
  }

  async create(owner: string): Promise<void> {
    await this.#napbox.ask("PUT", this.#path, { owner });
  }

  status(): Promise<Status> {
    return this.#napbox.ask("GET", this.#path);
  }

  async token(seconds: number): Promise<string> {
    return (await this.#napbox.ask<{ token: string }>("POST", `${this.#path}/token`, { expires_in: seconds })).token;
  }

  async upload(path: string, content: Blob | string): Promise<void> {
    await (await this.#napbox.send("PUT", this.#file(path), content)).json();
  }

  download(path: string): Promise<Response> {
    return this.#napbox.send("GET", this.#file(path));
  }

  async fork(id: string, checkpoint: string | null): Promise<Workspace> {
    await this.#napbox.ask("POST", `${this.#path}/fork`, { id, checkpoint });
    return new Workspace(this.#napbox, id);
  }

  /** Passes on the output as it is written. A command that fails still has an `Exit`. */
  async exec(command: string, onOutput: (text: string) => void): Promise<Exit> {
    const body = JSON.stringify({ command });
    const response = await this.#napbox.send("POST", `${this.#path}/exec`, body, "text/event-stream");
    let [event, begun] = ["", ""];
    // Leaving this loop hangs up, which kills the command.
    for await (const piece of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
      const lines = (begun + piece).split("\n");
      begun = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("event: ")) event = line.slice("event: ".length);
        if (!line.startsWith("data: ")) continue;
        const data: unknown = JSON.parse(line.slice("data: ".length));
        if (event === "exit") return data as Exit;
        if (event === "error") throw new NapboxError(data as Failure);
        onOutput((data as { data: string }).data);
      }
    }
    throw new Error("the stream broke off, so the command's outcome is unknown");
  }

  #file(path: string): string {
    return `${this.#path}/files/${encodeURIComponent(path)}`;
  }
}
