/** The parts of the JSON output of `kale-rs` that the panel reads. Cells are numbered from 1. */

/** A value of `--on`. `kale-rs engines` lists the valid names. */
export type Engine = string;

export interface EngineList {
  engines: { name: Engine; title: string }[];
  /** The engine to offer first: in a notebook's pod, a cluster engine that would accept a run. */
  default: Engine;
}

/** What decides at run time how often a step's code runs. */
export type Control =
  { kind: "foreach"; at_once: number | null; in_order: boolean } | { kind: "when" };

export interface Step {
  name: string;
  cells: number[];
  needs: string[];
  edges: { from: string; cause: { kind: string; name?: string } }[];
  inputs: string[];
  outputs: string[];
  joined_with: string[];
  control?: Control | null;
}

export interface Parameter {
  name: string;
  type: string;
  kind: "integer" | "float" | "bool" | "string";
  default: string;
}

export interface Diagnostic {
  severity: "error" | "warning" | "note";
  code: string;
  message: string;
  cell: number | null;
  line: number | null;
  column: number | null;
  label: string;
  notes: string[];
  help: string[];
}

export interface Plan {
  name: string;
  steps: Step[];
  parameters: Parameter[];
  diagnostics: Diagnostic[];
  metrics: string[];
  cluster_notes: string[];
}

export interface Finding {
  area?: string;
  level: "ok" | "skipped" | "warning" | "fault";
  message: string;
}

/** What `init` has done. */
export interface Initialised {
  settings: [key: string, value: string][];
  lacking: string[];
  created: string[];
  errors: string[];
  notes: string[];
}

export interface Failure {
  step: string;
  message: string;
  place: { cell: number; position: [number, number] | null } | null;
}

export type StepStatus =
  "pending" | "running" | "succeeded" | "cached" | "failed" | "skipped" | "cancelled";

export interface StepRecord {
  name: string;
  status: StepStatus;
  attempts: number;
  seconds: number;
  cells: number[];
  failure: Failure | null;
  /** The elements of a step with `foreach`. */
  instances?: StepRecord[];
  condition_is_false?: boolean;
}

/** A change to one element, and to its step. */
export interface ElementChange {
  step: Pick<StepRecord, "name" | "status" | "seconds" | "failure">;
  index: number;
  instance: StepRecord;
}

/** A value of `null` is not finite. The time is in seconds. */
export type Point = [step: number, value: number | null, time: number];
/** New points, by the name of their curve. */
export type Samples = Record<string, Point[]>;

export interface Curve {
  job: string | null;
  name: string;
  points: Point[];
}

export type JobStatus = "waiting" | "running" | "succeeded" | "failed" | "stopped";

export interface JobState {
  id: string;
  name: string;
  step: string;
  kind: string;
  workers: number;
  /** In milliseconds. */
  at: number;
  status: JobStatus;
  reason: string | null;
  hosts: JobStatus[];
  done: number;
  total: number | null;
  note: string;
}

export type Status = "running" | "succeeded" | "failed" | "cancelled";

/** A run in the list of runs. */
export interface RunSummary {
  id: string;
  status: Status;
  engine: Engine;
  started: string;
  seconds: number | null;
  parameters: Record<string, string>;
  metrics: Record<string, number | null>;
  sweep: string | null;
  /** What the trials of that sweep are ranked by. */
  objective?: { metric: string; is_minimized: boolean } | null;
  /** Why the sweep has stopped this trial early. */
  stopped?: string | null;
}

export interface Output {
  /** What `runs get` accepts. */
  id: string;
  name: string;
  origin: string;
  bytes: number;
}

/** What `runs show` prints. */
export interface RunDetails extends RunRecord {
  curves: Curve[];
  outputs: Output[];
}

/** A run that was refused has no id, and only a few of the keys. */
export interface RunRecord {
  id: string | null;
  status: Status;
  steps: StepRecord[];
  metrics: Record<string, number | null>;
  parameters?: Record<string, string>;
  sweep?: string | null;
  jobs?: JobState[];
  /** Only at the run's end. */
  curves?: Curve[];
  /** Each cell's file and number, such as `other.ipynb: cell 2`, if a notebook is included. */
  cell_names?: Record<string, string>;
  engine?: Engine;
  started?: string;
  ended?: string | null;
  errors?: string[];
  diagnostics?: Diagnostic[];
  remote?: { url: string | null } | null;
}

/** A cell of the notebook as it was run. Older notebooks have no ids. */
export interface RecordedCell {
  id: string | null;
  source: string;
}

/** A line of `--events`. The server adds `sweep`, `swept` and `exit`. */
export type RunEvent = { steps?: StepRecord[]; element?: ElementChange } & (
  | { event: "message"; verb: string; text: string }
  | { event: "run" | "end"; run: RunRecord }
  | { event: "started" | "cached" | "succeeded" | "skipped" | "elements"; step: string }
  | { event: "failed"; failure: Failure }
  | { event: "printed"; step: string; text: string; stderr?: boolean }
  | { event: "displayed"; step: string; output: { mime: string; data: string } }
  | { event: "logged"; step: string; curves: Samples }
  | { event: "job"; job: JobState; curves: Samples }
  | { event: "sweep"; since: string; swept: string[]; metric: string; ascending: boolean }
  | { event: "swept"; sweep: { id: string; status: Status; errors: string[] } }
  | { event: "metric"; name: string; value: number | null }
  | { event: "note"; text: string }
  | { event: "error"; message: string }
  | { event: "exit"; status: number; cause: string }
);
