import { CURVES_MIME, LiveCurves } from "./curves";
import type { Curve, JobState, RunEvent, RunRecord, Status, StepRecord } from "./documents";
import type { Snapshot } from "./problems";
import type { Sweep } from "./sweep";

const KEPT_LINES = 2000;
const LONGEST_LINE = 4000;
const TERMINAL_CODES = /\p{Cc}\[[0-9;?]*[A-Za-z]/gu;
const OUTPUT_NAMES: [prefix: string, name: string][] = [
  [CURVES_MIME, "curves"],
  ["application/vnd.kale.model", "a model's card"],
  ["image/", "a picture"],
  ["text/html", "HTML"],
];

function nameOf(mime: string): string {
  return OUTPUT_NAMES.find(([prefix]) => mime.startsWith(prefix))?.[1] ?? mime;
}

/** How far the elements of a step with `foreach` are, such as `3/5`. */
export function progressOf({ instances = [] }: StepRecord): string | undefined {
  const done = instances.filter(({ status }) => status === "succeeded" || status === "cached");
  return instances.length > 0 ? `${done.length}/${instances.length}` : undefined;
}

export interface Line {
  number: number;
  step?: string;
  /** The step, or the part of it that printed the line, such as `validate[3]`. */
  label?: string;
  text: string;
  kind: "output" | "stderr" | "message" | "failure";
}

/** `refused`: no run started. `lost`: the run may still be active, but nothing follows it. */
export type RunState = "preparing" | "refused" | "lost" | Status;

export interface Job extends JobState {
  /** The first progress that was reported, from which the job's pace is measured. */
  first?: Pick<JobState, "at" | "done">;
}

/** The state of a run or a sweep that this page started or found, accumulated from its events. */
export class Run {
  record?: RunRecord;
  /** A sweep has no record, but each of its trials has. */
  sweep?: Sweep;
  readonly jobs = new Map<string, Job>();
  /** The current activity before the steps start, such as `Compiling candle-core`. */
  activity = "";
  /** Why the command could not be started, or has ended without an outcome. */
  error?: string;
  isCancelling = false;
  readonly began = Date.now();
  private readonly live = new LiveCurves();
  private hasEnded = false;
  private lineCount = 0;
  /** By step, so that a verbose step displaces no other's lines. All steps' are under "". */
  private logs = new Map<string, { lines: Line[]; count: number }>();
  private lastError?: string;

  constructor(
    public cells: Snapshot,
    /** True if this page did not start the run, so `cells` must come from the run's record. */
    readonly wasFound: boolean,
  ) {}

  get isActive(): boolean {
    return !this.hasEnded;
  }

  get state(): RunState {
    const status = this.record?.id ? this.record.status : this.sweep?.status;
    if (!status) {
      return this.isActive ? "preparing" : this.isCancelling ? "cancelled" : "refused";
    }
    return status === "running" && this.hasEnded ? "lost" : status;
  }

  get curves(): Curve[] {
    // The record of a cancelled run lacks the logs that could not be read in time.
    return this.record?.curves?.length ? this.record.curves : this.live.all;
  }

  /** The last lines of one step, or of all steps. */
  tail(step = ""): { lines: Line[]; isCut: boolean } {
    const { lines = [], count = 0 } = this.logs.get(step) ?? {};
    return { lines, isCut: count > lines.length };
  }

  step(name: string): StepRecord | undefined {
    return this.record?.steps.find((step) => step.name === name);
  }

  end(error?: string): void {
    this.hasEnded = true;
    this.error = error;
  }

  apply(events: RunEvent[]): void {
    events.forEach((event) => this.applyOne(event));
    this.logs.forEach(({ lines }) => lines.splice(0, lines.length - KEPT_LINES));
  }

  private applyOne(event: RunEvent): void {
    for (const step of event.steps ?? []) {
      Object.assign(this.step(step.name) ?? {}, step);
    }
    const parent = event.element && this.step(event.element.step.name);
    if (event.element && parent?.instances) {
      Object.assign(parent, event.element.step);
      parent.instances[event.element.index] = event.element.instance;
    }
    switch (event.event) {
      case "run":
      case "end":
        this.record = event.run;
        this.hasEnded = event.event === "end";
        this.record.jobs?.forEach((job) => this.updateJob(job));
        return this.stopJobs();
      case "sweep":
        this.sweep = event;
        return;
      case "swept":
        Object.assign(this.sweep ?? {}, event.sweep);
        return this.end();
      case "job":
        this.updateJob(event.job);
        return this.live.addOfJob(event.job, event.curves);
      case "logged":
        return this.live.addOfStep(event.step, event.curves);
      case "started":
      case "cached":
        return this.live.restart(event.step);
      case "message":
        return this.hear(event.verb, event.text);
      case "metric":
        Object.assign(this.record?.metrics ?? {}, { [event.name]: event.value });
        return;
      case "printed":
        return this.log(event.stderr ? "stderr" : "output", event.text, event.step);
      case "displayed":
        if (event.output.mime === CURVES_MIME) {
          this.live.addShown(event.step, event.output.data);
        }
        return event.output.mime === "text/plain"
          ? this.log("output", event.output.data, event.step)
          : this.log("message", `[${nameOf(event.output.mime)}, in the report]`, event.step);
      case "failed":
        return this.log("failure", event.failure.message, event.failure.step);
      case "skipped":
        return this.log("message", "Skipped: its condition is false.", event.step);
      case "error":
        return this.log("failure", event.message);
      case "note":
        return this.log("message", event.text);
      case "exit":
        return this.hasEnded ? undefined : this.end(this.lastError ?? event.cause);
    }
  }

  private updateJob(job: JobState): void {
    const { first } = this.jobs.get(job.id) ?? {};
    // Workers that have restarted are back at their checkpoint.
    const hasPace = first && first.done <= job.done && first.at <= job.at;
    this.jobs.set(job.id, { ...job, first: hasPace ? first : job.done > 0 ? job : undefined });
  }

  /** A job never outlives its run. */
  private stopJobs(): void {
    for (const job of this.record?.status === "running" ? [] : this.jobs.values()) {
      if (job.status === "running" || job.status === "waiting") {
        Object.assign(job, { status: "stopped", reason: null, hosts: [] });
      }
    }
  }

  private hear(verb: string, text: string): void {
    if (verb === "error") {
      this.lastError = text;
    } else if (verb === "warning" || verb === "note") {
      this.log("message", `${verb}: ${text}`);
    } else if (!this.record) {
      this.activity = `${verb} ${text}`.trim();
      this.log("message", this.activity);
      if (this.sweep && verb === "Started") {
        this.sweep.status = "running";
        this.sweep.size = Number(/^trial \d+ of (\d+)/.exec(text)?.[1]) || this.sweep.size;
      }
    }
  }

  private log(kind: Line["kind"], raw: string, label?: string): void {
    const whole = raw.replace(TERMINAL_CODES, "").replace(/\r?\n$/, "");
    // A progress bar redraws itself after a carriage return.
    const last = whole.slice(whole.lastIndexOf("\r") + 1);
    const text = last.length > LONGEST_LINE ? `${last.slice(0, LONGEST_LINE)}…` : last;
    const step = label?.split("[")[0];
    const line = { number: this.lineCount++, step, label, text, kind };
    for (const key of step ? ["", step] : [""]) {
      const { lines = [], count = 0 } = this.logs.get(key) ?? {};
      lines.push(line);
      this.logs.set(key, { lines, count: count + 1 });
    }
  }
}
