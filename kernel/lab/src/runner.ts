import { Signal } from "@lumino/signaling";

import type { Engine, RunEvent, RunRecord, RunSummary } from "./documents";
import { fromRecord, type Snapshot } from "./problems";
import { Run } from "./run";
import { messageOf, Refusal, type Server } from "./server";
import type { Sweep } from "./sweep";

/** The pause between polls, which batches a verbose step's lines into fewer requests. */
const PAUSE_MS = 150;
const RETRY_MS = 2000;
const MOST_RETRIES = 15;
/** What a save throws when the user cancels JupyterLab's "File Changed" dialog, or it is open. */
const DECLINED_SAVES = ["ModalCancelError", "ModalDuplicateError"];
/** The events that change only the log, the jobs or the curves. */
const FREQUENT = ["printed", "note", "job", "logged"];

interface Source {
  path(): string;
  snapshot(): Snapshot;
}

/** Starts, finds, follows and cancels the runs of one notebook. */
export class Runner {
  run?: Run;
  /** The signal's argument is true if an event that is not frequent has come. */
  readonly changed = new Signal<this, boolean>(this);
  /** The newest run that has started. An attempt that does not compile leaves it in place. */
  private newest?: RunRecord;
  /** The newest sweep that has started, unless a run has started since. */
  newestSweep?: Sweep;
  /** The newest run that the list of runs has had. */
  private noticed?: string;
  private isSearching = false;
  private stream?: Promise<string>;
  private following = new AbortController();

  constructor(
    private readonly server: Server,
    private readonly source: Source,
  ) {}

  /** What has stopped early, and can be resumed on `engine`. `latest` is the newest listed run. */
  resumable(engine: Engine, latest?: RunSummary): "run" | "sweep" | undefined {
    const { newest, newestSweep, run } = this;
    const { status } = newestSweep ?? newest ?? {};
    const hasStopped = status === "failed" || status === "cancelled";
    const isHere = (newestSweep ? latest : newest)?.engine === engine;
    return hasStopped && isHere && !run?.isActive ? (newestSweep ? "sweep" : "run") : undefined;
  }

  /** Whether a command that this page reads will record the run's end. */
  follows({ id, sweep }: RunSummary): boolean {
    const { run } = this;
    return this.isSearching || (!!run?.isActive && (run.sweep ? !!sweep : run.record?.id === id));
  }

  /** Follows a run that was started elsewhere, unless that would hide a run in progress. */
  notice({ id, sweep }: RunSummary): void {
    if (this.isSearching || id === this.noticed) {
      return;
    }
    this.noticed = id;
    const isKnown = id === this.newest?.id || sweep === this.newestSweep?.id;
    if (!isKnown && !this.run?.isActive) {
      void this.find();
    }
  }

  /** `launch` saves the notebook and returns the stream of the new run. */
  async start(launch: (run: Run) => Promise<{ stream: string }>): Promise<void> {
    const previous = this.run;
    const run = (this.run = new Run(this.source.snapshot(), false));
    run.activity = "Saving";
    this.changed.emit(true);
    await this.follow(run, launch(run), previous);
  }

  /** Finds the newest run, whether this page, another page or a terminal started it. */
  async find(): Promise<void> {
    await this.follow(
      new Run(this.source.snapshot(), true),
      this.server.follow(this.source.path()),
    );
  }

  async cancel(): Promise<void> {
    const { run, stream } = this;
    if (!run?.isActive || !stream || run.isCancelling) {
      return;
    }
    run.isCancelling = true;
    this.changed.emit(true);
    try {
      await this.server.cancel(await stream);
    } catch (error) {
      run.isCancelling = false;
      run.error = `the run has not been cancelled: ${messageOf(error)}`;
      this.changed.emit(true);
    }
    // The command that was submitting the run exited before the run ended.
    if (run === this.run && run.state === "lost") {
      await this.find();
    }
  }

  dismiss(): void {
    this.run = undefined;
    this.changed.emit(true);
  }

  /** Stops following the run, which continues. */
  dispose(): void {
    this.following.abort();
  }

  private async follow(
    run: Run,
    opening: Promise<{ stream: string }>,
    previous?: Run,
  ): Promise<void> {
    this.following.abort();
    const { signal } = (this.following = new AbortController());
    this.isSearching = run.wasFound;
    this.stream = opening.then(({ stream }) => stream);
    try {
      for await (const events of this.batches(await this.stream, signal)) {
        const hadStarted = run.record?.id;
        run.apply(events);
        if (run.wasFound && run.record?.id && !hadStarted) {
          await this.recallCells(run, run.record.id, run.record);
          signal.throwIfAborted();
        }
        if (run.record?.id) {
          [this.newest, this.newestSweep] = [run.record, undefined];
        } else if (run.sweep?.status) {
          this.newestSweep = run.sweep;
        }
        // A search that finds no run shows nothing.
        this.run = run.record || run.activity ? run : this.run;
        this.isSearching &&= run.isActive && this.run !== run;
        this.changed.emit(events.some(({ event }) => !FREQUENT.includes(event)));
      }
    } catch (error) {
      if (signal.aborted) {
        return;
      }
      this.isSearching = false;
      if (error instanceof Error && DECLINED_SAVES.includes(error.name)) {
        this.run = previous;
        return this.changed.emit(true);
      }
      // Another page has started a run, or the server has been restarted.
      if (error instanceof Refusal && [409, 410].includes(error.status)) {
        run.end(error.message);
        return this.find();
      }
      run.end(messageOf(error));
      this.changed.emit(true);
    }
  }

  /** If the cells that ran are unknown, a failure is attached to no cell. */
  private async recallCells(run: Run, id: string, record: RunRecord): Promise<void> {
    run.cells = [];
    const recorded = await this.server.cells(this.source.path(), id).catch(() => undefined);
    run.cells = fromRecord(record, recorded?.cells ?? [], this.source.snapshot());
  }

  private async *batches(stream: string, signal: AbortSignal): AsyncGenerator<RunEvent[]> {
    let [seen, failures] = [0, 0];
    for (;;) {
      let events: RunEvent[] = [];
      try {
        ({ events, seen } = await this.server.events(stream, seen, signal));
        failures = 0;
      } catch (error) {
        const isFinal = error instanceof Refusal && error.status < 500;
        if (signal.aborted || isFinal || ++failures > MOST_RETRIES) {
          throw error;
        }
      }
      signal.throwIfAborted();
      yield events;
      if (events.some(({ event }) => event === "exit")) {
        return;
      }
      await new Promise((resolve) => setTimeout(resolve, failures ? RETRY_MS : PAUSE_MS));
    }
  }
}
