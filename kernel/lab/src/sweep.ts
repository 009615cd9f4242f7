/** Sweeps: what the user asks for, and which runs are a sweep's trials. */

import type { RunSummary, Status } from "./documents";
import type { Values } from "./server";
import { bestFirst, namesIn, NEWEST_FIRST, type Order } from "./table";

/** The sweep's form. Its texts reach `kale-rs` as they were typed. */
export interface SweepRequest {
  axes: Values;
  /** The metric that decides which trial is best. It is empty if the notebook has none. */
  metric: string;
  ascending: boolean;
  trials: string;
  /** The id of the sweep to resume, which then has its own values. */
  resumed?: string;
}

export const NO_SWEEP: SweepRequest = { axes: {}, metric: "", ascending: false, trials: "" };

/** A sweep that the server has started. Its id is known only when it has ended. */
export interface Sweep extends Pick<SweepRequest, "metric" | "ascending"> {
  since: string;
  swept: string[];
  id?: string;
  status?: Status;
  errors?: string[];
  /** The number of trials, once the first has started. */
  size?: number;
}

/** The request that resumes `sweep`, whatever the form holds now. */
export function resuming({ id, swept, metric, ascending }: Sweep): SweepRequest {
  const axes = Object.fromEntries(swept.map((name) => [name, ""]));
  return { axes, metric, ascending, trials: "", resumed: id };
}

export function idOf(sweep: Sweep, runs: RunSummary[]): string | undefined {
  const isLater = (run: RunSummary) => Date.parse(run.started) >= Date.parse(sweep.since);
  const candidates = sweep.status ? runs.filter((run) => run.sweep && isLater(run)) : [];
  return sweep.id ?? candidates.at(-1)?.sweep ?? undefined;
}

export function trialsOf(id: string | null | undefined, runs: RunSummary[]): RunSummary[] {
  return id ? runs.filter((run) => run.sweep === id) : [];
}

/** Best first. The records of release 0.1 do not hold their sweep's goal. */
export function orderOf(trials: RunSummary[]): Order {
  const { metric = "", is_minimized: ascending = false } = trials[0]?.objective ?? {};
  const metrics = namesIn(trials, "metrics");
  if (metrics.includes(metric)) {
    return { kind: "metric", name: metric, isAscending: ascending };
  }
  return metrics[0] ? bestFirst(metrics[0]) : { ...NEWEST_FIRST, isAscending: true };
}
