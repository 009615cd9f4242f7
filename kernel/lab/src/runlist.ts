import { Poll } from "@lumino/polling";
import { Signal } from "@lumino/signaling";

import type { RunDetails, RunSummary } from "./documents";
import type { Runner } from "./runner";
import { messageOf, type Server } from "./server";

const POLL_MS = 2000;
/** How often runs that nothing here follows are asked about, on their clusters too. */
const REFRESH_MS = 15_000;
const LIVE_DETAILS_MS = 3000;
const PAGE = 100;
const KEPT_DETAILS = 32;

interface Source {
  path(): string;
  isVisible(): boolean;
}

export interface Loaded {
  details?: RunDetails;
  error?: string;
  /** Whether the run was running when its details were asked for. Only then can they change. */
  isRunning: boolean;
  expires: number;
}

/** The runs of one notebook, whoever has started them, and their details. */
export class RunList {
  readonly changed = new Signal<this, void>(this);
  /** Newest first. Undefined until the server has answered. */
  runs?: RunSummary[];
  total = 0;
  error?: string;
  /** How many components show the list, which is then kept current even if the notebook is hidden. */
  viewers = 0;
  private readonly poll: Poll;
  private readonly loaded = new Map<string, Loaded>();
  private limit = PAGE;
  private stamp = "";
  private refreshed = 0;
  private turns = 0;

  constructor(
    private readonly server: Server,
    private readonly source: Source,
    private readonly runner: Runner,
  ) {
    this.poll = new Poll({
      factory: () => this.update(),
      frequency: { interval: POLL_MS, backoff: true, max: REFRESH_MS },
      standby: () => document.hidden || !(source.isVisible() || this.viewers > 0),
    });
  }

  showOlder(): void {
    [this.limit, this.stamp] = [this.limit + 4 * PAGE, ""];
    void this.poll.refresh();
  }

  detailsOf(id: string): Loaded | undefined {
    return this.loaded.get(id);
  }

  /** Loads a run's details, unless those that are known are still current. */
  async load(id: string, status: string, again = false): Promise<void> {
    const known = this.loaded.get(id);
    const isStale = known?.isRunning && (status !== "running" || Date.now() > known.expires);
    if (known && !isStale && !again) {
      return;
    }
    const [asked, isRunning] = [Date.now(), status === "running"];
    const entry: Loaded = { details: known?.details, isRunning, expires: Infinity };
    this.loaded.delete(id);
    this.loaded.set(id, entry);
    [...this.loaded.keys()].slice(0, -KEPT_DETAILS).forEach((old) => this.loaded.delete(old));
    try {
      entry.details = await this.server.details(this.source.path(), id);
    } catch (error) {
      entry.error = messageOf(error);
    }
    // For a run on a cluster, each answer reads all its pods' logs.
    entry.expires = Date.now() + Math.max(LIVE_DETAILS_MS, 5 * (Date.now() - asked));
    this.changed.emit();
  }

  dispose(): void {
    this.turns++;
    this.poll.dispose();
    Signal.clearData(this);
  }

  private async update(): Promise<void> {
    const turn = ++this.turns;
    const isOpen = (run: RunSummary) => run.status === "running" && !this.runner.follows(run);
    const refresh = Date.now() - this.refreshed > REFRESH_MS && !!this.runs?.some(isOpen);
    const question = { limit: this.limit, stamp: refresh ? "" : this.stamp, refresh };
    const answer = await this.server.runs(this.source.path(), question).catch(messageOf);
    this.refreshed = refresh ? Date.now() : this.refreshed;
    if (turn !== this.turns) {
      return;
    }
    if (typeof answer === "string") {
      [this.error, this.stamp] = [answer, ""];
      this.changed.emit();
      // The poll then slows down.
      throw new Error(answer);
    }
    this.stamp = answer.stamp;
    if (answer.runs) {
      [this.runs, this.total, this.error] = [answer.runs, answer.total, undefined];
      this.changed.emit();
    }
    const [newest, oldest] = [this.runs?.[0], this.runs?.at(-1)];
    if (newest) {
      this.runner.notice(newest);
    }
    // A sweep's table must have all its trials, or its best may be missing.
    if (newest?.sweep && newest.sweep === oldest?.sweep && this.total > this.limit) {
      this.showOlder();
    }
  }
}
