/** Curves: collected from a run's events, and grouped into charts. */

import type { Curve, JobState, Point, Samples } from "./documents";

export const CURVES_MIME = "application/vnd.kale.curves+json";

/** One line of a chart. */
export interface Series {
  label: string;
  colour: number;
  isDashed: boolean;
  points: Point[];
}

interface Source {
  label: string;
  isJob: boolean;
  points: Map<string, Point[]>;
}

/** The curves of a run that has not ended, by the rules of the run's record. */
export class LiveCurves {
  private sources = new Map<string, Source>();
  private reportedJobs = new Set<string>();
  private built?: Curve[];

  /** The same array until a point is added, so that charts are redrawn only then. */
  get all(): Curve[] {
    return (this.built ??= [...this.sources.values()].flatMap(({ label, isJob, points }) =>
      [...points].flatMap(([name, all]) =>
        passesOf(inOrder(all, isJob)).map((points, index) => ({
          job: index ? `${label} #${index + 1}` : label,
          name,
          points,
        })),
      ),
    ));
  }

  addOfStep(step: string, samples: Samples): void {
    this.add(`step ${step}`, step, false, samples);
  }

  addOfJob(job: JobState, samples: Samples): void {
    this.reportedJobs.add(job.name);
    this.add(`job ${job.id}`, labelOf(job), true, samples);
  }

  /** Adds a step's output, which alone has the curves of a quick cell or of a reused job. */
  addShown(step: string, json: string): void {
    let curves: Curve[];
    try {
      curves = (JSON.parse(json) as Curve[]).filter(({ points }) => points.every(Array.isArray));
    } catch {
      // Any cell can display text under this media type.
      return;
    }
    for (const { job, name, points } of curves) {
      if (job === null) {
        this.addOfStep(step, { [name]: points });
      } else if (!this.reportedJobs.has(job)) {
        this.add(`reused ${job}`, job, true, { [name]: points });
      }
    }
  }

  /** A step's new attempt starts with no curves. */
  restart(step: string): void {
    if (this.sources.delete(`step ${step}`)) {
      this.built = undefined;
    }
  }

  private add(key: string, label: string, isJob: boolean, samples: Samples): void {
    for (const [name, added] of Object.entries(samples)) {
      const source: Source = this.sources.get(key) ?? { label, isJob, points: new Map() };
      this.sources.set(key, source);
      source.points.set(name, (source.points.get(name) ?? []).concat(added));
      this.built = undefined;
    }
  }
}

/** The jobs of a step's elements share their name. */
export function labelOf({ name, step }: JobState): string {
  return step.includes("[") ? `${name} of ${step}` : name;
}

/** Several pods may report one point, and workers that restart repeat their last steps. */
function inOrder(points: Point[], isJob: boolean): Point[] {
  const kept: Point[] = [];
  for (const point of points.sort((a, b) => a[2] - b[2] || a[0] - b[0])) {
    const replaces = (last?: Point) =>
      last && (isJob ? last[0] >= point[0] : last[0] === point[0] && last[2] === point[2]);
    while (replaces(kept.at(-1))) {
      kept.pop();
    }
    kept.push(point);
  }
  return kept;
}

/** Splits a curve wherever its step goes back, as in a loop over folds. */
function passesOf(points: Point[]): Point[][] {
  const passes: Point[][] = [[]];
  for (const point of points) {
    if (point[0] < (passes.at(-1)?.at(-1)?.[0] ?? 0)) {
      passes.push([]);
    }
    passes.at(-1)?.push(point);
  }
  return passes;
}

/** A run's curves, and how a comparison shows them. */
export interface RunCurves {
  curves: Curve[];
  label?: string;
  colour?: number;
}

/** The lines of each chart, by its title. Losses come first. A validation curve is dashed. */
export function chartsOf(runs: RunCurves[]): Map<string, Series[]> {
  const charts = new Map<string, Series[]>();
  const titleOf = ({ name }: Curve) => name.replace("validation_", "");
  for (const run of runs) {
    for (const curve of run.curves) {
      const title = titleOf(curve);
      const owners = new Set(run.curves.filter((it) => titleOf(it) === title).map((it) => it.job));
      const isDashed = curve.name !== title;
      const label = [run.label, owners.size > 1 && curve.job, isDashed && "validation"];
      const colour = run.colour ?? [...owners].indexOf(curve.job);
      const series = { label: label.filter(Boolean).join(" · "), colour, isDashed };
      charts.set(title, [...(charts.get(title) ?? []), { ...series, points: curve.points }]);
    }
  }
  const rank = (title: string) => (title === "loss" ? 0 : title.includes("loss") ? 1 : 2);
  return new Map([...charts].sort(([a], [b]) => rank(a) - rank(b)));
}
