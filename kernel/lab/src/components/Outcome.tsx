/** The run's state: its progress, parameters, failures, metrics, training, outputs and links. */

import { Time } from "@jupyterlab/coreutils";
import { closeIcon } from "@jupyterlab/ui-components";
import React, { useEffect } from "react";

import type { RunSummary } from "../documents";
import { counted, duration, formatNumber, shortId } from "../format";
import type { Run, RunState } from "../run";
import type { Session } from "../session";
import { idOf, trialsOf } from "../sweep";
import type { Tabs } from "../tabs";
import { useClock, useRuns } from "./hooks";
import { Outputs } from "./Outputs";
import { Mark, type MarkKind } from "./parts";
import { ProblemList } from "./ProblemList";
import { Trials } from "./RecentRuns";
import { Training } from "./Training";

const LOOKS: Record<RunState, [string, MarkKind]> = {
  preparing: ["Preparing", "running"],
  running: ["Running", "running"],
  succeeded: ["Succeeded", "succeeded"],
  failed: ["Failed", "failed"],
  cancelled: ["Cancelled", "cancelled"],
  refused: ["Not started", "failed"],
  lost: ["Connection lost", "warning"],
};

interface Props {
  session: Session;
  run: Run;
  tabs: Tabs;
}

export function Outcome({ session, run, tabs }: Props) {
  useClock(run.isActive ? 1000 : 30_000);
  const { record, sweep, state } = run;
  const { failures, form, runList } = session;
  const runs = useRuns(runList);
  const trials = trialsOf(sweep ? idOf(sweep, runs) : record?.sweep, runs);
  const id = record?.id;
  const ended = record && record.status !== "running" ? id : undefined;
  useEffect(() => void (ended && runList.load(ended, state)));
  // What a sweep's trials have in common. Its table has the rest.
  const parameters = (sweep ? trials[0] : record)?.parameters ?? {};
  const names = form.inOrder(Object.keys(parameters)).filter((it) => !sweep?.swept.includes(it));
  const resumable = session.runner.resumable(session.engine, runs[0]);
  const [title, mark] = LOOKS[state];
  const metrics = Object.entries(record?.metrics ?? {});
  const url = record?.remote?.url;
  return (
    <section className={`kale-Outcome kale-is-${state}`} aria-label="Run">
      <div className="kale-Outcome-head">
        <Mark kind={mark} />
        <b role="status">{title}</b>
        <span className="kale-aside">{time(run)}</span>
        {!run.isActive && (
          <button
            className="kale-IconButton"
            title="Dismiss"
            aria-label="Dismiss"
            onClick={() => session.runner.dismiss()}
          >
            <closeIcon.react tag="span" />
          </button>
        )}
      </div>
      {(state === "preparing" || record?.id || sweep?.status) && (
        <>
          <div className="kale-Progress" aria-hidden>
            {parts(run, trials).map(({ name, status }, at) => (
              <span key={at} className={`kale-is-${status}`} title={name && `${name}: ${status}`} />
            ))}
          </div>
          <div className="kale-Outcome-detail" title={record?.id ?? run.activity}>
            {detail(session, run, trials)}
          </div>
        </>
      )}
      {names.length > 0 && (
        <ul className="kale-Given" aria-label="Parameters of the run">
          {names.map((name) => (
            <li key={name} title={`${name} = ${parameters[name]}`}>
              <code>{name}</code> {parameters[name] || '""'}
            </li>
          ))}
        </ul>
      )}
      {failures.length > 0 && <ProblemList session={session} problems={failures} />}
      {metrics.length > 0 && (
        <dl className="kale-Metrics" aria-label="Metrics">
          {metrics.map(([name, value]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd title={String(value ?? "")}>{formatNumber(value)}</dd>
            </div>
          ))}
        </dl>
      )}
      <Training session={session} run={run} />
      {ended && <Outputs key={ended} session={session} run={ended} status={state} />}
      {trials.length > 0 && <Trials session={session} tabs={tabs} trials={trials} />}
      <div className="kale-Outcome-links">
        {state === "lost" && (
          <button className="kale-Link" onClick={() => void session.runner.find()}>
            Follow again
          </button>
        )}
        {id && (
          <button className="kale-Link" onClick={() => void tabs.showReport(session, id)}>
            Report
          </button>
        )}
        {resumable && (
          <button
            className="kale-Link"
            title="Run again, but keep the steps that have finished and not changed"
            onClick={() => void session.start({ resume: true, sweep: resumable === "sweep" })}
          >
            Resume
          </button>
        )}
        {id && form.differsFrom(parameters) && (
          <button className="kale-Link" onClick={() => form.setParameters(parameters)}>
            Use these parameters
          </button>
        )}
        {url && /^https?:\/\//.test(url) && (
          <a className="kale-Link" href={url} target="_blank" rel="noopener noreferrer">
            Open in Kubeflow Pipelines ↗
          </a>
        )}
      </div>
    </section>
  );
}

/** The parts of the progress bar: the steps of a run, or the trials of a sweep. */
function parts({ record, sweep }: Run, trials: RunSummary[]): { name?: string; status: string }[] {
  if (!sweep?.status) {
    return record?.steps ?? [{ status: "running" }];
  }
  const started = trials.map(({ id, status }) => ({ name: id, status })).reverse();
  const length = Math.max(sweep.size ?? 1, started.length);
  return Array.from({ length }, (_, at) => started[at] ?? { status: "pending" });
}

function time({ record, sweep, isActive, began }: Run): string {
  const start = record?.started ?? sweep?.since;
  const started = start ? Date.parse(start) : began;
  if (record?.ended) {
    return `in ${duration((Date.parse(record.ended) - started) / 1000)}`;
  }
  return isActive ? duration(Math.max(0, Math.floor((Date.now() - started) / 1000))) : "";
}

function detail(session: Session, run: Run, trials: RunSummary[]): string {
  const { record, sweep, activity, isActive } = run;
  if (sweep?.status) {
    const succeeded = trials.filter(({ status }) => status === "succeeded").length;
    const size = counted(Math.max(sweep.size ?? 0, trials.length), "trial");
    return `Sweep: ${succeeded} of ${size} succeeded`;
  }
  if (!record?.engine || !record.started) {
    return activity;
  }
  const done = record.steps.filter(
    (step) => ["succeeded", "cached"].includes(step.status) || step.condition_is_false,
  );
  const facts = [
    `${done.length} of ${counted(record.steps.length, "step")}`,
    session.titleOf(record.engine),
    `${record.sweep ? "trial" : "run"} ${shortId(record.id ?? "")}`,
  ];
  const start = new Date(record.started);
  const isOld = !isActive && Date.now() - Date.parse(record.ended ?? record.started) > 60_000;
  return [...facts, ...(isOld ? [Time.formatHuman(start)] : [])].join(" · ");
}
