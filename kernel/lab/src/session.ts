import type { ICellModel } from "@jupyterlab/cells";
import type { INotebookModel, NotebookPanel } from "@jupyterlab/notebook";
import { Signal } from "@lumino/signaling";

import { withoutFlags } from "./advice";
import { colourClass } from "./colours";
import type { Engine, Finding, Plan, Step } from "./documents";
import { Form } from "./form";
import type { Memory } from "./memory";
import { failuresOf, fromDiagnostic, fromMessage, isSame } from "./problems";
import type { Problem, Snapshot } from "./problems";
import { RunList } from "./runlist";
import { Runner } from "./runner";
import { messageOf, type Server } from "./server";
import { resuming } from "./sweep";
import { optionOf, tagsOf } from "./tags";

/** Long enough that a half-typed line is seldom reported as an error. */
const TYPING_PAUSE_MS = 600;
const TAGGING_PAUSE_MS = 100;

/** The panel's state for one open notebook. */
export class Session {
  readonly changed = new Signal<this, void>(this);
  readonly runner: Runner;
  readonly runList: RunList;
  readonly form: Form;
  plan?: Plan;
  /** Why the notebook could not be checked. */
  checkError?: string;
  engine: Engine = "local";
  /** Whether `engine` can be reached. Undefined while the probe is in progress. */
  reach?: Finding;
  /** The id of the cell whose editor is open. */
  editing?: string;
  private titles = new Map<Engine, string>();
  private checked: Snapshot = [];
  private lastQuestion = "";
  private timer?: number;
  private checks = 0;
  private probes = 0;
  private wasBuilt = false;
  private hasChosenEngine: boolean;

  constructor(
    readonly panel: NotebookPanel,
    readonly model: INotebookModel,
    readonly server: Server,
    private readonly memory: Memory,
  ) {
    this.runner = new Runner(server, { path: () => this.path, snapshot: () => this.snapshot() });
    this.runner.changed.connect(this.onRunChanged, this);
    model.contentChanged.connect(this.onEdited, this);
    model.cells.changed.connect(this.touch, this);
    panel.context.pathChanged.connect(this.remember, this);
    const choices = memory.recall(this.path);
    this.engine = choices.engine ?? "local";
    this.form = new Form(() => this.plan, choices);
    this.form.changed.connect(this.onFormChanged, this);
    const source = { path: () => this.path, isVisible: () => panel.isVisible };
    this.runList = new RunList(server, source, this.runner);
    this.hasChosenEngine = choices.engine !== undefined;
    void this.check();
    void this.probe();
    void this.runner.find();
  }

  get path(): string {
    return this.panel.context.localPath;
  }

  get cells(): ICellModel[] {
    return [...this.model.cells];
  }

  /** The title of each selectable engine. Until the list arrives, only the current engine. */
  get engines(): Record<Engine, string> {
    return { ...Object.fromEntries(this.titles), [this.engine]: this.titleOf(this.engine) };
  }

  /** The diagnostics of `check` for the notebook's current content. */
  get diagnostics(): Problem[] {
    // A new notebook cannot run, but there is nothing wrong with it.
    if (this.checked.every(({ source }) => !source.trim())) {
      return [];
    }
    const { diagnostics = [], cluster_notes: notes = [] } = this.plan ?? {};
    return [
      ...diagnostics.map((diagnostic) => fromDiagnostic(diagnostic, this.checked)),
      ...(this.engine === "local"
        ? []
        : notes.map((note) => fromMessage(this.advise(note), "note"))),
    ];
  }

  /** Why the run has failed, or was refused. */
  get failures(): Problem[] {
    const { run } = this.runner;
    const sourceOf = (id?: string) =>
      this.cells.find((it) => it.id === id)?.sharedModel.getSource();
    return run ? failuresOf(run, sourceOf, (message) => this.advise(message)) : [];
  }

  /** A cell's problems. A run's failure is no longer shown at a cell that has been edited. */
  problemsOf(cell: ICellModel): Problem[] {
    const own = this.diagnostics.filter((problem) => problem.cell?.id === cell.id);
    const stands = (problem: Problem) =>
      problem.cell?.id === cell.id &&
      problem.cell.source === cell.sharedModel.getSource() &&
      !own.some((other) => isSame(other, problem));
    return [...this.failures.filter(stands), ...own];
  }

  step(name: string): Step | undefined {
    return this.plan?.steps.find((step) => step.name === name);
  }

  stepOf(cell: ICellModel): Step | undefined {
    const number = this.checked.findIndex(({ id }) => id === cell.id) + 1;
    return this.plan?.steps.find((step) => step.cells.includes(number));
  }

  cellsOf(step: Step): Snapshot {
    return step.cells.flatMap((number) => this.checked[number - 1] ?? []);
  }

  /** The CSS class that gives a step its colour. */
  colourOf(name: string): string {
    const index = this.plan?.steps.findIndex((step) => step.name === name) ?? -1;
    return index < 0 ? "" : colourClass(index);
  }

  titleOf(engine: Engine): string {
    return this.titles.get(engine) ?? engine;
  }

  /** A message of kale-rs, reworded for a user of the panel. */
  advise(message: string): string {
    return withoutFlags(message, (engine) => this.titleOf(engine));
  }

  setEngine(engine: Engine): void {
    this.engine = engine;
    this.hasChosenEngine = true;
    this.remember();
    void this.probe();
  }

  edit(cell?: ICellModel): void {
    this.editing = cell?.id;
    this.touch();
  }

  onTagged(): void {
    this.checkAfter(TAGGING_PAUSE_MS);
    this.touch();
  }

  /** The Run button's action: saves, compiles and runs. */
  async start({ resume = false, sweep = false } = {}): Promise<void> {
    if (this.runner.run?.isActive) {
      return;
    }
    const earlier = resume && sweep ? this.runner.newestSweep : undefined;
    await this.runner.start(async (run) => {
      await this.panel.context.save();
      // The user may have answered a conflict by reverting to the file on disk.
      run.cells = this.snapshot();
      // The check determines which of the overridden parameters still exist.
      await this.check();
      const { form, path, engine } = this;
      const request = earlier?.id ? resuming(earlier) : sweep ? form.sweep : undefined;
      if (request && Object.keys(request.axes).length === 0) {
        throw new Error("the sweep has no values for any parameter of the notebook");
      }
      return this.server.run(path, engine, form.valuesFor(resume, request), resume, request);
    });
  }

  async probe(): Promise<void> {
    const turn = ++this.probes;
    this.reach = undefined;
    void this.listEngines();
    this.touch();
    const reach = await this.server.doctor(this.path, this.engine).then(
      ({ findings }) => findings[0],
      (error): Finding => ({ level: "fault", message: messageOf(error) }),
    );
    if (turn === this.probes) {
      this.reach = reach;
      this.touch();
    }
  }

  /** Checks the notebook as it is in the editor, unless it is unchanged since the last check. */
  async check(): Promise<void> {
    const { cells, model } = this;
    const { parameters } = this.form;
    const text = JSON.stringify({
      nbformat: 4,
      metadata: {
        kernelspec: model.getMetadata("kernelspec") as unknown,
        kubeflow_notebook: model.getMetadata("kubeflow_notebook") as unknown,
      },
      cells: cells.map((cell) => ({
        cell_type: cell.type,
        source: cell.sharedModel.getSource(),
        metadata: {
          tags: tagsOf(cell),
          notebook_path: cell.getMetadata("notebook_path") as unknown,
        },
      })),
    });
    const question = JSON.stringify([this.path, cells.map(({ id }) => id), parameters, text]);
    // Any pending response is now stale, even if an edit has just been undone.
    const turn = ++this.checks;
    if (question === this.lastQuestion) {
      return;
    }
    const snapshot = this.snapshot();
    const answer = await this.server.check(this.path, text, parameters).catch(messageOf);
    if (turn !== this.checks) {
      return;
    }
    if (typeof answer === "string") {
      [this.checkError, this.lastQuestion] = [answer, ""];
      return this.touch();
    }
    [this.plan, this.checked, this.checkError] = [answer, snapshot, undefined];
    this.lastQuestion = question;
    if (JSON.stringify(parameters) !== JSON.stringify(this.form.parameters)) {
      return this.check();
    }
    this.touch();
  }

  dispose(): void {
    window.clearTimeout(this.timer);
    this.runner.dispose();
    this.runList.dispose();
    Signal.clearData(this);
  }

  private async listEngines(): Promise<void> {
    if (this.titles.size > 0) {
      return;
    }
    // On failure, the concurrent probe reports the cause, and the next probe retries.
    const list = await this.server.engines(this.path).catch(() => undefined);
    list?.engines.forEach(({ name, title }) => this.titles.set(name, title));
    if (list && !this.hasChosenEngine && list.default !== this.engine) {
      this.engine = list.default;
      void this.probe();
    }
    this.touch();
  }

  private touch(): void {
    this.changed.emit();
  }

  private snapshot(): Snapshot {
    return this.cells.map((cell) => ({
      id: cell.id,
      source: cell.sharedModel.getSource(),
      includes: !!optionOf(tagsOf(cell), "notebook"),
    }));
  }

  private remember(): void {
    this.memory.keep(this.path, { engine: this.engine, ...this.form.choices });
  }

  private onFormChanged(): void {
    this.remember();
    this.checkAfter(TYPING_PAUSE_MS);
    this.touch();
  }

  private onEdited(): void {
    this.checkAfter(TYPING_PAUSE_MS);
  }

  private checkAfter(pause: number): void {
    window.clearTimeout(this.timer);
    this.timer = window.setTimeout(() => void this.check(), pause);
  }

  private onRunChanged(_: Runner, hasNews: boolean): void {
    // Only a build determines which steps share a process, and the parameters' exact types.
    const isBuilt = Boolean(this.runner.run?.record ?? this.runner.run?.sweep?.status);
    if (isBuilt && !this.wasBuilt) {
      this.lastQuestion = "";
      this.checkAfter(0);
    }
    this.wasBuilt = isBuilt;
    if (hasNews) {
      this.touch();
    }
  }
}
