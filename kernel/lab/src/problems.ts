import { withoutCommands } from "./advice";
import type { Diagnostic, Failure, RecordedCell, RunRecord } from "./documents";
import type { Run } from "./run";

/** The cells at the time of a check or a run. Their numbers may have changed since. */
export type Snapshot = { id: string; source: string; includes?: boolean }[];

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

/** The notebook's own cells in an earlier run, each with the id of the cell that it has become. */
export function fromRecord(record: RunRecord, all: RecordedCell[], current: Snapshot): Snapshot {
  const own = all.flatMap((cell, at) => {
    const includes = at + 1 < all.length && !isOwnCell(record, at + 2);
    return isOwnCell(record, at + 1) ? [{ ...cell, includes }] : [];
  });
  const [then, now] = [own.filter((it) => it.includes), current.filter((it) => it.includes)];
  return own.map((cell, at) => {
    // The record replaces the text of a cell that includes a notebook.
    const including = then.length === now.length ? now[then.indexOf(cell)] : undefined;
    const same =
      current.find(({ id }) => id === cell.id) ??
      [current[at], ...current].find((it) => it?.source === cell.source);
    return including ?? { id: same?.id ?? "", source: cell.source };
  });
}

/** A record counts the cells of included notebooks too. Its first cell is always the notebook's. */
function isOwnCell({ cell_names: names }: RunRecord, number: number): boolean {
  const fileOf = (cell: number) => names?.[cell]?.replace(/: cell \d+$/, "");
  return fileOf(number) === fileOf(1);
}

/** The notebook's cell that is the record's cell `number`, or that includes it. */
function ownCell(record: RunRecord, cells: Snapshot, number = 0): Snapshot[number] | undefined {
  const upTo = Object.keys(record.cell_names ?? {}).filter((cell) => Number(cell) <= number);
  const included = upTo.filter((cell) => !isOwnCell(record, Number(cell)));
  return cells[number - included.length - 1];
}

/** A failure that names no cell, such as a timeout, is attached to the step's first cell. */
function fromFailure(
  failure: Failure,
  record: RunRecord,
  cells: Snapshot,
  first?: number,
): Problem {
  const { step, message, place } = failure;
  const named = ownCell(record, cells, place?.cell);
  const isIncluded = place && !isOwnCell(record, place.cell);
  const location = isIncluded && [record.cell_names?.[place.cell], ...(place.position ?? [])];
  const at = location ? ` at ${location.join(":")}` : "";
  const problem = fromMessage(`\`${step}\` failed${at}: ${withoutCommands(message)}`);
  const [line = null, column = null] = (named && !isIncluded ? place?.position : null) ?? [];
  return { ...problem, cell: named ?? ownCell(record, cells, first), line, column };
}

/** Why a run has failed, or was refused. A failure has a line only if its cell is as it ran. */
export function failuresOf(
  run: Run,
  sourceOf: (id?: string) => string | undefined,
  advise: (message: string) => string,
): Problem[] {
  const { record, sweep, cells, error } = run;
  if (run.state === "cancelled" && !record?.id && !sweep?.status) {
    return [];
  }
  const ofSteps = record?.steps.flatMap(({ failure, cells: [first] }) => {
    const problem = failure && fromFailure(failure, record, cells, first);
    const isEdited = problem && sourceOf(problem.cell?.id) !== problem.cell?.source;
    return problem ? [isEdited ? { ...problem, line: null, column: null } : problem] : [];
  });
  const ofBuild = record?.diagnostics?.filter(({ severity }) => severity === "error") ?? [];
  const others = [...((record ?? sweep)?.errors ?? []), ...(error ? [error] : [])];
  return [
    ...ofBuild.map((diagnostic) => fromDiagnostic(diagnostic, cells)),
    ...(ofSteps ?? []),
    ...others.map((message) => fromMessage(advise(message))),
  ];
}

export function isSame(a: Problem, b: Problem): boolean {
  return a.message === b.message && a.cell?.id === b.cell?.id && a.line === b.line;
}
