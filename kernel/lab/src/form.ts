import { Signal } from "@lumino/signaling";

import type { Parameter, Plan } from "./documents";
import type { Choices } from "./memory";
import type { Values } from "./server";
import { NO_SWEEP, type SweepRequest } from "./sweep";
import { bestFirst } from "./table";

/** The user's values for the next run and the next sweep. */
export class Form {
  readonly changed = new Signal<this, void>(this);
  /** These may name parameters that the notebook no longer has, or will have again. */
  readonly choices: { parameters: Values; sweep: SweepRequest };

  constructor(
    private readonly plan: () => Plan | undefined,
    { parameters = {}, sweep = NO_SWEEP }: Choices,
  ) {
    this.choices = { parameters, sweep };
  }

  /** The user's values for those parameters that exist in the notebook. */
  get parameters(): Values {
    return this.existing(this.choices.parameters);
  }

  get sweep(): SweepRequest {
    const { axes, metric, ascending, trials } = this.choices.sweep;
    const filled = Object.entries(this.existing(axes)).filter(([, text]) => text.trim());
    const metrics = this.plan()?.metrics ?? [];
    const { name, isAscending } = bestFirst(metrics[0] ?? "");
    const goal = metrics.includes(metric)
      ? { metric, ascending }
      : { metric: name, ascending: isAscending };
    return { axes: Object.fromEntries(filled), ...goal, trials };
  }

  /** A value that is the parameter's default resets the parameter. */
  setParameters(values: Values): void {
    for (const { name, default: usual } of this.declared) {
      if (Object.hasOwn(values, name)) {
        delete this.choices.parameters[name];
        Object.assign(
          this.choices.parameters,
          values[name] === usual ? {} : { [name]: values[name] },
        );
      }
    }
    this.changed.emit();
  }

  setSweep(change: Partial<SweepRequest>): void {
    this.choices.sweep = { ...this.choices.sweep, ...change };
    this.changed.emit();
  }

  /** The values to send with a run, or with a sweep. */
  valuesFor(resume: boolean, sweep?: SweepRequest): Values {
    // A resumed run keeps the old value of an omitted parameter, so send all displayed values.
    const known = resume ? this.shown : this.parameters;
    // If no check has succeeded, send all overrides, so that none falls back to its default.
    const values = Object.entries(this.plan() ? known : this.choices.parameters);
    return Object.fromEntries(values.filter(([name]) => !Object.hasOwn(sweep?.axes ?? {}, name)));
  }

  /** Whether a run had other values than the next run would have. */
  differsFrom(values: Values): boolean {
    const { shown } = this;
    return Object.entries(this.existing(values)).some(([name, text]) => shown[name] !== text);
  }

  /** In the notebook's order. Parameters that it no longer has come last. */
  inOrder(names: string[]): string[] {
    const own = this.declared.map(({ name }) => name).filter((name) => names.includes(name));
    return [...new Set([...own, ...names])];
  }

  private get declared(): Parameter[] {
    return this.plan()?.parameters ?? [];
  }

  private get shown(): Values {
    const defaults = Object.fromEntries(this.declared.map((it) => [it.name, it.default]));
    return { ...defaults, ...this.parameters };
  }

  private existing(values: Values): Values {
    const exists = (name: string) => this.declared.some((it) => it.name === name);
    return Object.fromEntries(Object.entries(values).filter(([name]) => exists(name)));
  }
}
