import type { Engine } from "./documents";
import type { Values } from "./server";
import type { SweepRequest } from "./sweep";

export interface Choices {
  engine?: Engine;
  parameters?: Values;
  sweep?: SweepRequest;
}

/**
 * The user's choices for each notebook, kept in the browser. They are not kept in the notebook,
 * which may come from anybody and so must not decide where a run goes.
 */
export class Memory {
  /** `server` distinguishes the servers behind one gateway. */
  constructor(private readonly server: string) {}

  recall(path: string): Choices {
    try {
      return JSON.parse(localStorage.getItem(this.key(path)) ?? "{}") as Choices;
    } catch {
      return {};
    }
  }

  keep(path: string, choices: Choices): void {
    try {
      localStorage.setItem(this.key(path), JSON.stringify(choices));
    } catch {
      // Where storage is full or forbidden, the choices last as long as the page.
    }
  }

  /** True only on the first call in each browser. */
  isFirstMeeting(): boolean {
    const isFirst = !this.recall("").engine;
    this.keep("", { engine: "local" });
    return isFirst;
  }

  private key(path: string): string {
    return `kale-rs:1:${this.server}:${path}`;
  }
}
