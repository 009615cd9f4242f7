import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

import type { Engine, EngineList, Finding, Initialised, Plan } from "./documents";
import type { RecordedCell, RunDetails, RunEvent, RunSummary } from "./documents";
import type { SweepRequest } from "./sweep";

export type Values = Record<string, string>;

/** An error response from the server. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function messageOf(error: unknown): string {
  if (error instanceof ServerConnection.NetworkError) {
    return "the Jupyter server does not answer";
  }
  return error instanceof Error ? error.message : String(error);
}

/** The routes of the server extension. */
export class Server {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  check(path: string, text: string, parameters: Values): Promise<Plan> {
    return this.ask("check", { path, text, parameters });
  }

  engines(path: string): Promise<EngineList> {
    return this.ask("engines", { path });
  }

  /** Whether `engine` is ready or, without one, all findings. */
  doctor(path: string, engine?: Engine): Promise<{ findings: Finding[] }> {
    return this.ask("doctor", { path, engine });
  }

  init(path: string, settings: Values, create: boolean): Promise<Initialised> {
    return this.ask("init", { path, settings, create });
  }

  settingsFile(path: string): Promise<{ path: string }> {
    return this.ask("settings-file", { path });
  }

  run(path: string, engine: Engine, parameters: Values, resume: boolean, sweep?: SweepRequest) {
    return this.ask<{ stream: string }>("run", { path, engine, parameters, resume, ...sweep });
  }

  /** The answer has no runs if `stamp` is still current. `refresh` also asks the clusters. */
  runs(path: string, question: { limit: number; stamp: string; refresh: boolean }) {
    type Answer = { stamp: string } & ({ runs: RunSummary[]; total: number } | { runs?: never });
    return this.ask<Answer>("runs", { path, ...question });
  }

  details(path: string, run: string): Promise<RunDetails> {
    return this.ask("details", { path, run });
  }

  /** Has the server fetch an output, and returns the URL from which it can be saved once. */
  async download(path: string, run: string, output: string): Promise<string> {
    const { ticket } = await this.ask<{ ticket: string }>("output", { path, run, output });
    const route = `downloads/${ticket}`;
    let ready = false;
    while (!ready) {
      ({ ready } = await this.ask<{ ready: boolean }>(route, {}));
    }
    // A link sends no header, and JupyterHub asks for this token even with a GET.
    const _xsrf = /\b_xsrf=([^;]*)/.exec(document.cookie)?.[1] ?? "";
    return `${this.urlOf(route)}${URLExt.objectToQueryString({ _xsrf })}`;
  }

  follow(path: string): Promise<{ stream: string }> {
    return this.ask("follow", { path });
  }

  report(path: string, run: string): Promise<{ page: string }> {
    return this.ask("report", { path, run });
  }

  cells(path: string, run: string): Promise<{ cells: RecordedCell[] }> {
    return this.ask("cells", { path, run });
  }

  events(stream: string, seen: number, signal: AbortSignal) {
    type Answer = { events: RunEvent[]; seen: number };
    return this.ask<Answer>(`streams/${stream}/events`, { seen }, signal);
  }

  cancel(stream: string): Promise<unknown> {
    return this.ask(`streams/${stream}/cancel`, {});
  }

  private urlOf(route: string): string {
    return URLExt.join(this.settings.baseUrl, "kale-rs", route);
  }

  private async ask<T>(route: string, body: object, signal?: AbortSignal): Promise<T> {
    const request = { method: "POST", body: JSON.stringify(body), signal };
    const response = await ServerConnection.makeRequest(this.urlOf(route), request, this.settings);
    if (response.ok) {
      return (await response.json()) as T;
    }
    const { message } = (await response.json().catch(() => ({}))) as { message?: string };
    const otherwise = [404, 405].includes(response.status)
      ? "the server extension is not loaded; run `kale-rs install` and restart Jupyter"
      : `the Jupyter server answers with status ${response.status}`;
    throw new Refusal(response.status, message ?? otherwise);
  }
}
