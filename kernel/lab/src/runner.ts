import { Signal } from "@lumino/signaling";

import type { RunEvent } from "./documents";
import type { Snapshot } from "./problems";
import { Run } from "./run";
import { messageOf, Refusal, type Server } from "./server";

/** The pause between polls, which batches a verbose step's lines into fewer requests. */
const PAUSE_MS = 150;
const RETRY_MS = 2000;
const MOST_RETRIES = 15;

interface Source {
  path(): string;
  snapshot(): Snapshot;
}

/** Starts, finds, follows and cancels the runs of one notebook. */
export class Runner {
  run?: Run;
  /** The signal's argument is true if more than the log has changed. */
  readonly changed = new Signal<this, boolean>(this);
  private stream?: Promise<string>;
  private following = new AbortController();

  constructor(
    private readonly server: Server,
    private readonly source: Source,
  ) {}

  /** `launch` saves the notebook and returns the stream of the new run. */
  async start(launch: () => Promise<{ stream: string }>): Promise<void> {
    const run = (this.run = new Run(this.source.snapshot(), false));
    run.activity = "Saving";
    this.changed.emit(true);
    await this.follow(run, launch());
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

  private async follow(run: Run, opening: Promise<{ stream: string }>): Promise<void> {
    this.following.abort();
    const { signal } = (this.following = new AbortController());
    this.stream = opening.then(({ stream }) => stream);
    try {
      for await (const events of this.batches(await this.stream, signal)) {
        run.apply(events);
        // A search that finds no run shows nothing.
        this.run = run.record || run.activity ? run : this.run;
        this.changed.emit(events.some(({ event }) => event !== "printed" && event !== "note"));
      }
    } catch (error) {
      if (signal.aborted) {
        return;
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
