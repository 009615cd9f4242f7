/** One or more runs side by side, with their curves overlaid. */

import React, { useEffect, useRef, useState } from "react";

import { lineColourClass } from "../colours";
import { chartsOf, type RunCurves } from "../curves";
import type { RunSummary } from "../documents";
import { moment, shortId } from "../format";
import type { Session } from "../session";
import { namesIn, varying } from "../table";
import type { Tabs } from "../tabs";
import { Chart } from "./Chart";
import { useClock } from "./hooks";
import { Outputs } from "./Outputs";
import { Mark, Prose } from "./parts";
import { metricOf, timeOf } from "./RunTable";

/** How many of the differing parameters a run's line is named by. */
const NAMING_PARAMETERS = 2;

interface Props {
  session: Session;
  tabs: Tabs;
  chosen: { run: RunSummary; colour: number }[];
}

export function Comparison({ session, tabs, chosen }: Props) {
  const { runList, runner } = session;
  const runs = chosen.map(({ run }) => run);
  useClock(runs.some(({ status }) => status === "running") ? 1000 : 60_000);
  const liveOf = (id: string) =>
    runner.run?.isActive && runner.run.record?.id === id ? runner.run : undefined;
  useEffect(() => runs.forEach(({ id, status }) => void (liveOf(id) ?? runList.load(id, status))));
  const [isLog, setLog] = useState(false);

  const differing = session.form.inOrder(varying(runs));
  const charts = useCharts(
    chosen.map(({ run: { id, parameters }, colour }) => {
      const curves = (liveOf(id) ?? runList.detailsOf(id)?.details)?.curves;
      const names = differing.filter((it) => it in parameters).slice(0, NAMING_PARAMETERS);
      const label = [shortId(id), ...names.map((it) => `${it}=${parameters[it]}`)].join(" ");
      return runs.length > 1 ? { curves, label, colour } : { curves };
    }),
  );

  const row = (name: string, cell: (run: RunSummary) => React.ReactNode, look = "") => (
    <tr key={name} className={look}>
      <th scope="row">{name}</th>
      {runs.map((run) => (
        <td key={run.id}>{cell(run)}</td>
      ))}
    </tr>
  );
  const group = (title: string, rows: React.ReactNode[]) =>
    rows.length > 0 && (
      <tbody>
        <tr>
          <th scope="rowgroup" colSpan={runs.length + 1}>
            {title}
          </th>
        </tr>
        {rows}
      </tbody>
    );
  const causeOf = ({ id, status }: RunSummary) => {
    const { steps = [], errors = [] } = runList.detailsOf(id)?.details ?? {};
    const failure = steps.find((step) => step.failure)?.failure;
    const cause = failure ? `\`${failure.step}\`: ${failure.message}` : errors[0];
    return status === "failed" && cause?.split("\n")[0];
  };
  const hasOutputs = runs.some(({ id, status }) => {
    const { details, error } = runList.detailsOf(id) ?? {};
    return error ?? (status !== "running" && details?.outputs.length);
  });

  return (
    <section aria-label="Comparison">
      {charts.size > 0 && (
        <>
          <header>
            <h3>Curves</h3>
            <label>
              <input type="checkbox" checked={isLog} onChange={() => setLog(!isLog)} /> Logarithmic
            </label>
          </header>
          <div className="kale-Charts">
            {[...charts].map(([title, series]) => (
              <Chart key={title} title={title} series={series} height={190} isLog={isLog} />
            ))}
          </div>
        </>
      )}
      <header>
        <h3>{runs.length > 1 ? "Side by side" : "Details"}</h3>
      </header>
      <div className="kale-Scroller">
        <table className="kale-Table kale-Comparison" aria-label="Details">
          <thead>
            <tr>
              <td />
              {chosen.map(({ run, colour }) => (
                <th key={run.id} scope="col" className={lineColourClass(colour)} title={run.id}>
                  {runs.length > 1 ? shortId(run.id) : run.id}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {row("Status", (run) => (
              <div className="kale-Comparison-status">
                <Mark kind={run.status} label="" />
                {run.status}
              </div>
            ))}
            {runs.some(causeOf) && row("Cause", (run) => <Prose text={causeOf(run) || "–"} />)}
            {row("Started", (run) => `${moment(run.started)} · ${session.titleOf(run.engine)}`)}
            {row("Time", timeOf)}
            {hasOutputs &&
              row("Outputs", ({ id, status }) => (
                <Outputs session={session} run={id} status={status} />
              ))}
          </tbody>
          {group(
            "Metrics",
            namesIn(runs, "metrics").map((name) =>
              row(name, (run) => metricOf(run, name), "kale-is-metric"),
            ),
          )}
          {group(
            "Parameters",
            session.form.inOrder(namesIn(runs, "parameters")).map((name) => {
              const look = differing.includes(name) ? "kale-is-different" : "";
              const value = ({ parameters }: RunSummary) =>
                look ? <mark>{parameters[name] ?? "–"}</mark> : parameters[name];
              return row(name, value, `kale-is-parameter ${look}`);
            }),
          )}
          <tfoot>
            <tr>
              <td />
              {runs.map(({ id, parameters }) => (
                <td key={id}>
                  <div className="kale-Outcome-links">
                    <button className="kale-Link" onClick={() => void tabs.showReport(session, id)}>
                      Report
                    </button>
                    {session.form.differsFrom(parameters) && (
                      <button
                        className="kale-Link"
                        onClick={() => session.form.setParameters(parameters)}
                      >
                        Use these parameters
                      </button>
                    )}
                  </div>
                </td>
              ))}
            </tr>
          </tfoot>
        </table>
      </div>
    </section>
  );
}

/** The same charts while no curve has changed, since a curve may have thousands of points. */
function useCharts(runs: Partial<RunCurves>[]) {
  const inputs = runs.flatMap(({ curves, label, colour }) => [curves, label, colour]);
  const last = useRef<{ inputs: unknown[]; charts: ReturnType<typeof chartsOf> }>();
  const known = last.current?.inputs;
  if (
    !last.current ||
    known?.length !== inputs.length ||
    known.some((it, at) => it !== inputs[at])
  ) {
    const charts = chartsOf(runs.map((run) => ({ ...run, curves: run.curves ?? [] })));
    last.current = { inputs, charts };
  }
  return last.current.charts;
}
