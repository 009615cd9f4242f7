/** The columns of a table of runs, and the order of its rows. */

import type { RunSummary } from "./documents";

export interface Column {
  kind: "started" | "seconds" | "parameter" | "metric";
  name: string;
}

export interface Order extends Column {
  isAscending: boolean;
}

export const NEWEST_FIRST: Order = { kind: "started", name: "Started", isAscending: false };

export function namesIn(runs: RunSummary[], field: "parameters" | "metrics"): string[] {
  return [...new Set(runs.flatMap((run) => Object.keys(run[field])))];
}

/** The parameters in which the runs differ. */
export function varying(runs: RunSummary[]): string[] {
  const differs = (name: string) => new Set(runs.map((run) => run.parameters[name])).size > 1;
  return namesIn(runs, "parameters").filter(differs);
}

/** Best first, by the rule of `kale-rs run --sweep`. */
export function bestFirst(metric: string): Order {
  return { kind: "metric", name: metric, isAscending: /loss|error/.test(metric) };
}

function keyOf(run: RunSummary, { kind, name }: Column): number | string | undefined {
  switch (kind) {
    case "started":
      return Date.parse(run.started);
    case "seconds":
      return run.seconds ?? undefined;
    case "metric":
      return run.metrics[name] ?? undefined;
    case "parameter": {
      const text = run.parameters[name];
      return text?.trim() && Number.isFinite(Number(text)) ? Number(text) : text;
    }
  }
}

/** Runs without a value come last, in either direction. */
export function sorted(runs: RunSummary[], order: Order): RunSummary[] {
  return [...runs].sort((first, second) => {
    const [a, b] = [keyOf(first, order), keyOf(second, order)];
    if (a === undefined || b === undefined) {
      return Number(a === undefined) - Number(b === undefined);
    }
    const areNumbers = typeof a === "number" && typeof b === "number";
    const sign = areNumbers ? a - b : `${a}`.localeCompare(`${b}`, "en", { numeric: true });
    return order.isAscending ? sign : -sign;
  });
}
