import type { Diagnostic, Failure } from "./documents";

/** The cells at the time of a check or a run. Their numbers may have changed since. */
export type Snapshot = { id: string; source: string }[];

/** A diagnostic or a step's failure, which stays attached to its cell when the cell moves. */
export interface Problem extends Omit<Diagnostic, "cell"> {
  cell?: Snapshot[number];
}

export function fromDiagnostic(diagnostic: Diagnostic, cells: Snapshot): Problem {
  return { ...diagnostic, cell: cells[(diagnostic.cell ?? 0) - 1] };
}

export function fromMessage(message: string, severity: Problem["severity"] = "error"): Problem {
  return { severity, code: "", message, line: null, column: null, label: "", notes: [], help: [] };
}

/**
 * `own` holds the step's current cells. A failure that names none of them is attached to the first.
 * Examples are a timeout, and a failure from before the cells were moved.
 */
export function fromFailure(failure: Failure, cells: Snapshot, own: Snapshot): Problem {
  const named = cells[(failure.place?.cell ?? 0) - 1];
  const [line = null, column = null] = (named && failure.place?.position) ?? [];
  const problem = fromMessage(`\`${failure.step}\` failed: ${failure.message}`);
  return { ...problem, cell: named ?? own[0], line, column };
}

export function isSame(a: Problem, b: Problem): boolean {
  return a.message === b.message && a.cell?.id === b.cell?.id && a.line === b.line;
}
